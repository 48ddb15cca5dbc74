#pragma once

#include <span>
#include <vector>

#include "engine/plan/graph.h"

namespace regraft {

// Arithmetic runs in float32 (float64 if an operand is, int64 among integers), and is rounded once.

// Rejects complex and packed operands. With `needs_float` or beside floats, integers are computed
// in float32, or in float64 if `result`, the dtype to round to, has more digits than float32.
DType working_dtype(std::span<const Expr> operands, bool needs_float = false,
                    DType result = DType::float32);
Expr to_working_dtype(Graph& graph, Expr input);
// Rounds to nearest even, also when the dtype is an integer. No negative value fits a bool.
Expr round_to_dtype(Graph& graph, Expr result, DType dtype);
// Rejects a pair of dtypes that cannot be cast. As a bool, every value but zero is true.
Expr checked_cast(Graph& graph, Expr input, DType dtype, bool saturate = false);

// The mean has the working dtype for `result`, and keeps the reduced axes.
Expr mean_over(Graph& graph, Expr input, const std::vector<int>& axes, DType result);
// Sums in order, then multiplies by 1/N. For integers and booleans, returns the first member.
Expr average_of(Graph& graph, const std::vector<Expr>& members);

}  // namespace regraft
