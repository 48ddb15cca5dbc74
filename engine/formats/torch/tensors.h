#pragma once

#include "engine/formats/torch/storages.h"

namespace regraft {

// Turns the calls that would rebuild tensors into tensor nodes. Those that cannot be read (sparse,
// quantized) stay objects, with their storages inside. `storages` has its records located.
// A pickle of mostly meta tensors gives a checkpoint without data. Throws BadInput.
StoredCheckpoint rebuild_tensors(Pickle pickle, TorchStorages storages, const Location& path,
                                 bool big_endian);

}  // namespace regraft
