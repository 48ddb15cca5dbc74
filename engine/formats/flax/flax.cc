#include "engine/formats/flax/flax.h"

namespace regraft {

bool is_flax(const Probe&) { return false; }
StoredCheckpoint read_flax(const Probe&) { return {}; }

}  // namespace regraft
