#pragma once

#include "engine/formats/formats.h"
#include "engine/formats/probe.h"

namespace regraft {

// A prefix, one of its files, a state file, a folder with one, or a SavedModel.
bool is_tensorflow(const Probe& probe);
StoredCheckpoint read_tensorflow(const Probe& probe);
OutputLayout lay_out_tensorflow(const Checkpoint& output, const WriteOptions& options);

}  // namespace regraft
