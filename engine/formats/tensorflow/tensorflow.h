#pragma once

#include "engine/formats/formats.h"
#include "engine/formats/probe.h"

namespace regraft {

// Accepts a checkpoint's prefix, files or folder, a `checkpoint` state file, or a SavedModel.
bool is_tensorflow(const Probe& probe);
StoredCheckpoint read_tensorflow(const Probe& probe);
OutputLayout lay_out_tensorflow(const Checkpoint& output, const WriteOptions& options);

}  // namespace regraft
