#include "engine/formats/hdf5/hdf5.h"

namespace regraft {

bool is_hdf5(const Probe&) { return false; }
StoredCheckpoint read_hdf5(const Probe&) { return {}; }

}  // namespace regraft
