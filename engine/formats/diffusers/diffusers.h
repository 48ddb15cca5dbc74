#pragma once

#include "engine/formats/formats.h"

namespace regraft {

bool is_pipeline(const Probe& probe);
StoredCheckpoint read_pipeline(const Probe& probe);
OutputLayout lay_out_pipeline(const Checkpoint& output, const WriteOptions& options);

}  // namespace regraft
