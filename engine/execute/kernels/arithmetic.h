#pragma once

#include <cstddef>

#include "engine/plan/expr.h"

// Arithmetic that has one correctly rounded result, and so needs no backend. Every dtype here is
// float32, float64 or int64.
namespace regraft {

inline bool is_exact(op::Elementwise::Kind kind) { return kind < op::Elementwise::Kind::power; }

// Applies an exact operation to `values` in place, with `others` as its second operands if it has
// any. True if finite operands gave infinity, NaN or a wrapped integer.
bool apply_exact(op::Elementwise::Kind kind, DType dtype, std::byte* values,
                 const std::byte* others, int64_t count);

void copy_chosen(DType dtype, const bool* chosen, const std::byte* from, std::byte* to,
                 int64_t count);

bool all_finite(DType dtype, const std::byte* values, int64_t count);
// Sets values[i] to 1 wherever reference[i] is infinite or NaN.
void mask_non_finite(DType dtype, const std::byte* reference, std::byte* values, int64_t count);

}  // namespace regraft
