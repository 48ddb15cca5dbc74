#pragma once

#include "engine/formats/hdf5/listing.h"
#include "engine/storage/inflate.h"

namespace regraft::hdf5 {

// Deflate, shuffling and Fletcher-32 can be undone, each once, in any order.
bool can_undo(std::span<const Filter> filters);

// Checks the sums of a stored chunk, and returns where its `size_bytes` of values can be read.
// Chunks of any size stream. Throws BadInput.
Record undo_filters(Record stored, std::span<const Filter> filters, uint32_t skipped_filters,
                    int64_t size_bytes, InflatedFiles& inflated);

// Calls `visit` with all the bytes of a record in order, an even number at a time but for the last.
void for_each_step(const Record& record,
                   const std::function<void(std::span<const std::byte>)>& visit);

}  // namespace regraft::hdf5
