#pragma once

#include "engine/formats/formats.h"

namespace regraft {

bool is_deepspeed(const Probe& probe);
StoredCheckpoint read_deepspeed(const Probe& probe);

}  // namespace regraft
