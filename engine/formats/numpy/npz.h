#pragma once

#include "engine/formats/formats.h"
#include "engine/formats/probe.h"

namespace regraft {

bool is_npz(const Probe& probe);
StoredCheckpoint read_npz(const Probe& probe);
OutputLayout lay_out_npz(const Checkpoint& output, const WriteOptions& options);

// A .npy file holds one array, which is given the name `tensor`.
bool is_npy(const Probe& probe);
StoredCheckpoint read_npy(const Probe& probe);

}  // namespace regraft
