#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/core/dtype.h"

// Ranks float32, float64 or int64 values by keys: unsigned numbers that sort as the values do.
namespace regraft {

inline constexpr int kDigitBits = 16;

uint64_t key_of(DType dtype, const std::byte* value);
void write_value_of_key(DType dtype, uint64_t key, std::byte* out);

// Of the keys that agree with `prefix` above the digit at bit `shift`, counts each value of that
// digit. Returns whether any value is NaN.
bool count_digits(DType dtype, const std::byte* values, int64_t count, uint64_t prefix, int shift,
                  std::span<int64_t> histogram);

}  // namespace regraft
