#pragma once

#include <vector>

#include "engine/core/shape.h"

namespace regraft {

// Axes of a reshape's output and of its input that hold the same elements. Those of size 1 are in
// no group.
struct ReshapeGroup {
  std::vector<size_t> output_axes;
  std::vector<size_t> input_axes;
};

// Returns the smallest such groups, in order. The shapes must not be empty.
std::vector<ReshapeGroup> reshape_groups(const Shape& output, const Shape& input);

}  // namespace regraft
