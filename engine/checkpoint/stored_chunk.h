#pragma once

#include <functional>

#include "engine/checkpoint/stored.h"

namespace regraft {

// Ranges are at most this long, so that they are still in the CPU's cache for their checksum.
inline constexpr int64_t kReadStepBytes = int64_t{512} << 10;
// Fills a batch of ranges. Their offsets count from the start of the file.
using ReadRanges = std::function<void(std::span<const ReadRange>)>;

// Reads the values of `part`, a box of the tensor that lies within the chunk. Strides are in bytes.
void read_chunk(const Chunk& chunk, int64_t record_offset_bytes, DType dtype, const Box& part,
                const ReadRanges& read, std::byte* out, const Shape& out_strides);

}  // namespace regraft
