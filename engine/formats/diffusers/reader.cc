#include "engine/formats/diffusers/diffusers.h"

namespace regraft {

bool is_pipeline(const Probe&) { return false; }
StoredCheckpoint read_pipeline(const Probe&) { return {}; }
OutputLayout lay_out_pipeline(const Checkpoint&, const WriteOptions&) { return {}; }

}  // namespace regraft
