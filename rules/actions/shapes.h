#pragma once

#include <cstdint>
#include <vector>

#include "engine/plan/graph.h"

namespace regraft {

// Checked operations that several actions share. Each rejects what does not fit.

// One size may be -1.
Expr checked_reshape(Graph& graph, Expr input, Shape shape);
// Returns them in ascending order, and rejects a repeated axis.
std::vector<int> distinct_axes(const std::vector<int64_t>& axes, size_t rank);
Shape broadcast_shape(const Shape& a, const Shape& b);
Shape without_axis(Shape shape, int axis);

}  // namespace regraft
