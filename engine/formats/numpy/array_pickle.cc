#include "engine/formats/numpy/array_pickle.h"

namespace regraft {

bool is_array_pickle(const Probe&) { return false; }
StoredCheckpoint read_array_pickle(const Probe&) { return {}; }

}  // namespace regraft
