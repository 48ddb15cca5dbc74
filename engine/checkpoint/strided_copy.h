#pragma once

#include <cstddef>

#include "engine/core/shape.h"

namespace regraft {

// Copies a box between two buffers that do not overlap. Strides are in bytes and may be negative,
// and those of `from` may be zero. No alignment is required.
void strided_copy(const Shape& size, int64_t element_bytes, const std::byte* from,
                  const Shape& from_strides, std::byte* to, const Shape& to_strides);

}  // namespace regraft
