#include "engine/execute/grain.h"

#include <algorithm>

#include "engine/core/overloaded.h"
#include "engine/execute/reshape_groups.h"

namespace regraft {
namespace {

constexpr int64_t kBuryingElements = 1024;
constexpr int64_t kShallowProductDepth = 128;

Grain reshaped_grain(const Shape& shape, const Shape& input_shape, const Grain& input) {
  Grain grain{Shape(shape.size()), input.is_inside_axis};
  if (element_count(shape) == 0) return grain;
  const Shape steps = row_major_strides(shape);
  const Shape input_steps = row_major_strides(input_shape);
  const std::vector<size_t> along = axes_along(input, input_shape);
  bool shown = along.empty() || input_steps[along[0]] <= kBuryingElements;
  for (const ReshapeGroup& group : reshape_groups(shape, input_shape)) {
    for (const size_t axis : group.output_axes) {
      // One step on the axis is some steps on this axis of the input.
      const size_t moved = *std::ranges::find_if(
          group.input_axes, [&](size_t other) { return input_steps[other] <= steps[axis]; });
      grain.strides[axis] = input.strides[moved] * (steps[axis] / input_steps[moved]);
      shown = shown || (moved == along[0] && steps[axis] == input_steps[moved]);
    }
  }
  grain.is_inside_axis = grain.is_inside_axis || !shown;
  return grain;
}

// Tiles that suit an input which lies across the output's rows suit the other inputs too.
Grain most_awkward(const std::vector<Expr>& operands, const Grains& known) {
  const auto awkwardness = [&](Expr operand) {
    const Grain& grain = known.at(operand);
    const std::vector<size_t> along = axes_along(grain, operand->shape);
    const bool across = !std::ranges::is_sorted(along, std::greater());
    return std::tuple(grain.is_inside_axis, across, along.size());
  };
  return known.at(*std::ranges::max_element(operands, {}, awkwardness));
}

}  // namespace

Grain grain_of(Expr expr, const Grains& known, std::span<const Source* const> sources) {
  const Shape& shape = expr->shape;
  return std::visit(
      Overloaded{
          [&](const op::Read& op) {
            const bool given =
                op.source.index < std::ssize(sources) && sources[op.source.index] != nullptr;
            Shape strides = given ? sources[op.source.index]->strides(op.tensor) : Shape();
            return Grain{strides.size() == shape.size() ? strides : row_major_strides(shape)};
          },
          [&](const op::Fill&) { return Grain{Shape(shape.size())}; },
          [&](const op::View& op) {
            const Grain& input = known.at(op.input);
            Grain grain{Shape(shape.size()), input.is_inside_axis};
            for (size_t i = 0; i < shape.size(); ++i) {
              if (shape[i] > 1)
                grain.strides[i] = input.strides[op.axes[i].axis] * std::abs(op.axes[i].step);
            }
            return grain;
          },
          [&](const op::Reshape& op) {
            return reshaped_grain(shape, op.input->shape, known.at(op.input));
          },
          [&](const op::Gather& op) { return known.at(op.input); },
          [&](const op::Cast& op) { return known.at(op.input); },
          [&](const op::Reduce& op) { return known.at(op.input); },
          [&](const op::Concat& op) { return most_awkward(op.inputs, known); },
          [&](const op::Elementwise& op) { return most_awkward(op.inputs, known); },
          [&](const op::AssertEqual& op) { return most_awkward(op.inputs, known); },
          [&](const op::Interpolate&) { return Grain{row_major_strides(shape)}; },
          [&](const op::Matmul& op) {
            // A deep product reads its operands least often in square tiles, as a transpose does.
            Grain grain{Shape(shape.size())};
            if (op.left->shape.back() > kShallowProductDepth) {
              grain.strides.end()[-2] = 1;
              grain.strides.back() = shape.end()[-2];
            }
            return grain;
          },
      },
      expr->op);
}

std::vector<size_t> axes_along(const Grain& grain, const Shape& shape) {
  std::vector<size_t> axes;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1 && grain.strides[axis] > 0) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, {}, [&](size_t axis) { return grain.strides[axis]; });
  return axes;
}

}  // namespace regraft
