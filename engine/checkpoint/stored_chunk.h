#pragma once

#include <functional>

#include "engine/checkpoint/stored.h"

namespace regraft {

using ReadRecord = std::function<void(int64_t offset_bytes, std::span<std::byte> out)>;

// Reads the values of `part`, a box of the tensor that lies within the chunk. Strides are in bytes.
void read_chunk(const Chunk& chunk, DType dtype, const Box& part, const ReadRecord& read,
                std::byte* out, const Shape& out_strides);

}  // namespace regraft
