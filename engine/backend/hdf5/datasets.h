#pragma once

#include "engine/backend/hdf5/parent.h"

namespace regraft::lister {

// Adds a dataset's type, shape and storage to `message`, and sends it, followed by its chunks.
void tell_dataset(hid_t dataset, Json message);

}  // namespace regraft::lister
