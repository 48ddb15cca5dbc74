#pragma once

#include "engine/formats/formats.h"

namespace regraft {

bool is_array_pickle(const Probe& probe);
StoredCheckpoint read_array_pickle_at(const Probe& probe, int64_t start_bytes);
inline StoredCheckpoint read_array_pickle(const Probe& probe) {
  return read_array_pickle_at(probe, 0);
}

}  // namespace regraft
