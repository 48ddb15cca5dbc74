#include "engine/plan/reshape_groups.h"

namespace regraft {

std::vector<ReshapeGroup> reshape_groups(const Shape& output, const Shape& input) {
  std::vector<ReshapeGroup> groups;
  size_t next_input = 0;
  int64_t output_count = 1;
  int64_t input_count = 1;
  for (size_t axis = 0; axis < output.size(); ++axis) {
    if (output[axis] == 1) continue;
    if (output_count == input_count) groups.emplace_back();
    groups.back().output_axes.push_back(axis);
    output_count *= output[axis];
    for (; input_count < output_count; ++next_input) {
      if (input[next_input] > 1) groups.back().input_axes.push_back(next_input);
      input_count *= input[next_input];
    }
  }
  return groups;
}

}  // namespace regraft
