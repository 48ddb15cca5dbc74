#pragma once

#include "engine/formats/formats.h"

namespace regraft {

// An HDF5 file, or a .keras file, which is a zip with one in it.
bool is_hdf5(const Probe& probe);
StoredCheckpoint read_hdf5(const Probe& probe);

}  // namespace regraft
