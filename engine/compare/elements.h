#pragma once

#include <cstddef>
#include <span>

#include "engine/core/dtype.h"

namespace regraft {

// Widens stored values of any dtype but a packed one. A complex element gives two numbers.
// Number is double, or long double to hold 64-bit integers exactly.
template <class Number>
void widen_elements(DType dtype, const std::byte* stored, std::span<Number> out);

}  // namespace regraft
