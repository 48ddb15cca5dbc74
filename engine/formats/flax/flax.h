#pragma once

#include "engine/formats/formats.h"

namespace regraft {

bool is_flax(const Probe& probe);
StoredCheckpoint read_flax(const Probe& probe);

}  // namespace regraft
