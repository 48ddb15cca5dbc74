#pragma once

#include "engine/formats/formats.h"

namespace regraft {

bool is_deepspeed(const Probe& probe);
StoredCheckpoint read_deepspeed(const Probe& probe);
// Throws BadInput for a torch file that holds one rank's part of a ZeRO checkpoint.
void refuse_deepspeed_rank(const Checkpoint& checkpoint);

}  // namespace regraft
