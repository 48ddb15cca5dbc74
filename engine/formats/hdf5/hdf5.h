#pragma once

#include "engine/formats/formats.h"

namespace regraft {

bool is_hdf5(const Probe& probe);
StoredCheckpoint read_hdf5(const Probe& probe);

}  // namespace regraft
