#pragma once

#include <cstddef>

#include "engine/plan/expr.h"

namespace regraft {

// Writes a box of the node's values, dense and row-major.
void fill_values(const op::Fill& fill, const Node& node, const Box& box, std::byte* out);

}  // namespace regraft
