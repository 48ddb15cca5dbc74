#pragma once

#include "engine/core/json.h"
#include "engine/formats/hdf5/listing.h"

namespace regraft::hdf5 {

// Names the datasets of a listing, and gives each its record. `config` is a .keras file's
// config.json, or null.
StoredCheckpoint checkpoint_of(const Record& whole, Listing listing, const Json& config);

}  // namespace regraft::hdf5
