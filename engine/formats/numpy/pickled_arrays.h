#pragma once

#include "engine/checkpoint/stored.h"
#include "engine/formats/pickle/unpickler.h"

namespace regraft {

// The pickle's values, with a tensor in the place of each array of numbers, be it NumPy's or JAX's.
// It was read from `file` with its data left there. Throws BadInput.
StoredCheckpoint with_arrays_as_tensors(Pickle pickle, const std::shared_ptr<InputFile>& file);

}  // namespace regraft
