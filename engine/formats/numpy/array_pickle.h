#pragma once

#include "engine/formats/formats.h"

namespace regraft {

bool is_array_pickle(const Probe& probe);
StoredCheckpoint read_array_pickle(const Probe& probe);

}  // namespace regraft
