#pragma once

#include <span>
#include <vector>

#include "engine/plan/graph.h"

namespace regraft {

// Arithmetic runs in float32 (float64 if an operand is, int64 among integers), and is rounded once.

// Rejects complex and packed operands. With `needs_float`, integers are worked as float32.
DType working_dtype(std::span<const Expr> operands, bool needs_float = false);
// The same values, in their working dtype.
Expr to_working_dtype(Graph& graph, Expr input, bool needs_float = false);
// A result in the dtype to store, to nearest even.
Expr round_to_dtype(Graph& graph, Expr result, DType dtype);
// A cast. Rejects dtypes that have none between them.
Expr checked_cast(Graph& graph, Expr input, DType dtype, bool saturate = false);

// In the working dtype, with the reduced axes kept.
Expr mean_over(Graph& graph, Expr input, const std::vector<int>& axes);
// Sums in order, then multiplies by 1/N. Of tensors that are not floating, the first.
Expr average_of(Graph& graph, const std::vector<Expr>& members);

}  // namespace regraft
