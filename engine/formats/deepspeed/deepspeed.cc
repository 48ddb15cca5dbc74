#include "engine/formats/deepspeed/deepspeed.h"

namespace regraft {

bool is_deepspeed(const Probe&) { return false; }
StoredCheckpoint read_deepspeed(const Probe&) { return {}; }

}  // namespace regraft
