#pragma once

#include <span>
#include <vector>

#include "engine/plan/graph.h"

namespace regraft {

// Arithmetic runs in float32 (float64 if an operand is, int64 among integers), and is rounded once.

// Rejects complex and packed operands. With `needs_float`, integers are computed in float32.
DType working_dtype(std::span<const Expr> operands, bool needs_float = false);
Expr to_working_dtype(Graph& graph, Expr input, bool needs_float = false);
// Rounds to nearest even, also when the dtype is an integer.
Expr round_to_dtype(Graph& graph, Expr result, DType dtype);
// Rejects a pair of dtypes that cannot be cast.
Expr checked_cast(Graph& graph, Expr input, DType dtype, bool saturate = false);

// The result has the working dtype, and keeps the reduced axes.
Expr mean_over(Graph& graph, Expr input, const std::vector<int>& axes);
// Sums in order, then multiplies by 1/N. For integers and booleans, returns the first member.
Expr average_of(Graph& graph, const std::vector<Expr>& members);

}  // namespace regraft
