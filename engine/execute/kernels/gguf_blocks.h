#pragma once

#include <span>

#include "engine/core/dtype.h"

namespace regraft {

// For the types that can_decode, and can_encode.
void decode_blocks(DType type, const uint8_t* blocks, std::span<float> values);
// Returns whether every scale is a finite float16.
bool encode_blocks(DType type, std::span<const float> values, uint8_t* blocks);

}  // namespace regraft
