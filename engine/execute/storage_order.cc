#include "engine/execute/storage_order.h"

#include <algorithm>

#include "engine/core/overloaded.h"
#include "engine/plan/reshape_groups.h"

namespace regraft {
namespace {

constexpr int64_t kMaxVisibleStride = 1024;
constexpr int64_t kShallowProductDepth = 128;

StorageOrder reshaped_order(const Shape& shape, const Shape& input_shape,
                            const StorageOrder& input) {
  StorageOrder order{Shape(shape.size()), input.hides_fastest_axis, input.needs_whole_rows};
  if (element_count(shape) == 0) return order;
  const Shape steps = row_major_strides(shape);
  const Shape input_steps = row_major_strides(input_shape);
  const std::vector<size_t> by_stride = axes_by_stride(input, input_shape);
  bool is_visible = by_stride.empty() || input_steps[by_stride[0]] <= kMaxVisibleStride;
  for (const ReshapeGroup& group : reshape_groups(shape, input_shape)) {
    const auto before_last = std::span(group.input_axes).first(group.input_axes.size() - 1);
    order.needs_whole_rows |=
        !by_stride.empty() && std::ranges::count(before_last, by_stride[0]) > 0;
    for (const size_t axis : group.output_axes) {
      // Find the input axis that a step along this output axis moves.
      const size_t moved = *std::ranges::find_if(
          group.input_axes, [&](size_t other) { return input_steps[other] <= steps[axis]; });
      order.strides[axis] = input.strides[moved] * (steps[axis] / input_steps[moved]);
      is_visible = is_visible || (moved == by_stride[0] && steps[axis] == input_steps[moved]);
    }
  }
  order.hides_fastest_axis = order.hides_fastest_axis || !is_visible;
  return order;
}

// Tiles that suit a transposed input also suit the contiguous ones, so the worst input decides.
StorageOrder least_contiguous(const std::vector<Expr>& operands, const StorageOrders& known) {
  const auto cost = [&](Expr operand) {
    const StorageOrder& order = known.at(operand);
    const std::vector<size_t> by_stride = axes_by_stride(order, operand->shape);
    const bool across = !std::ranges::is_sorted(by_stride, std::greater());
    return std::tuple(order.hides_fastest_axis, across, by_stride.size());
  };
  StorageOrder order = known.at(*std::ranges::max_element(operands, {}, cost));
  for (const Expr operand : operands) order.needs_whole_rows |= known.at(operand).needs_whole_rows;
  return order;
}

StorageOrder gathered_order(Expr expr, int axis, StorageOrder input) {
  input.needs_whole_rows |= scatters_reads(expr, axis, input);
  return input;
}

StorageOrder order_from_inputs(Expr expr, const StorageOrders& known,
                               std::span<const Source* const> sources) {
  const Shape& shape = expr->shape;
  return std::visit(
      Overloaded{
          [&](const op::Read& op) {
            const bool given = !op.source.is_intermediate &&
                               op.source.index < std::ssize(sources) &&
                               sources[op.source.index] != nullptr;
            Shape strides = given ? sources[op.source.index]->strides(op.tensor) : Shape();
            return StorageOrder{strides.size() == shape.size() ? strides
                                                               : row_major_strides(shape)};
          },
          [&](const op::Fill&) { return StorageOrder{Shape(shape.size())}; },
          [&](const op::View& op) {
            const StorageOrder& input = known.at(op.input);
            StorageOrder order{Shape(shape.size()), input.hides_fastest_axis,
                               input.needs_whole_rows};
            for (size_t i = 0; i < shape.size(); ++i) {
              if (shape[i] > 1)
                order.strides[i] = input.strides[op.axes[i].axis] * std::abs(op.axes[i].step);
            }
            return order;
          },
          [&](const op::Reshape& op) {
            return reshaped_order(shape, op.input->shape, known.at(op.input));
          },
          [&](const op::Gather& op) { return gathered_order(expr, op.axis, known.at(op.input)); },
          [&](const op::Lookup& op) { return gathered_order(expr, op.axis, known.at(op.input)); },
          [&](const op::TopK&) { return StorageOrder{row_major_strides(shape)}; },
          [&](const op::Cast& op) { return known.at(op.input); },
          [&](const op::Repack& op) { return known.at(op.input); },
          [&](const op::Reduce& op) { return known.at(op.input); },
          [&](const op::Concat& op) { return least_contiguous(op.inputs, known); },
          [&](const op::Elementwise& op) { return least_contiguous(op.inputs, known); },
          [&](const op::AssertEqual& op) { return least_contiguous(op.inputs, known); },
          [&](const op::Interpolate&) { return StorageOrder{row_major_strides(shape)}; },
          [&](const op::Matmul&) {
            // With a long inner axis, square tiles reread the operands least, as for a transpose.
            StorageOrder order{Shape(shape.size())};
            if (is_deep_product(expr)) {
              order.strides.end()[-2] = 1;
              order.strides.back() = shape.end()[-2];
            }
            return order;
          },
      },
      expr->op);
}

}  // namespace

const StorageOrder& storage_order_of(Expr expr, StorageOrders& known,
                                     std::span<const Source* const> sources) {
  if (const auto found = known.find(expr); found != known.end()) return found->second;
  for (const Expr input : inputs(expr)) storage_order_of(input, known, sources);
  return known[expr] = order_from_inputs(expr, known, sources);
}

bool is_deep_product(Expr expr) {
  const auto* product = std::get_if<op::Matmul>(&expr->op);
  return product != nullptr && product->left->shape.back() > kShallowProductDepth;
}

bool scatters_reads(Expr expr, int axis, const StorageOrder& input) {
  constexpr int64_t kMaxScatteredStride = 32;
  constexpr int64_t kNearIndices = 1024;
  const int64_t stride = input.strides[axis];
  if (stride == 0 || stride > kMaxScatteredStride) return false;
  const auto* gather = std::get_if<op::Gather>(&expr->op);
  if (gather == nullptr) return inputs(expr)[0]->shape[axis] > kNearIndices;
  const auto first =
      std::span(gather->indices).first(std::min<size_t>(gather->indices.size(), 256));
  const auto [low, high] = std::ranges::minmax(first);
  return high - low > kNearIndices;
}

std::vector<size_t> axes_by_stride(const StorageOrder& order, const Shape& shape) {
  std::vector<size_t> axes;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1 && order.strides[axis] > 0) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, {}, [&](size_t axis) { return order.strides[axis]; });
  return axes;
}

}  // namespace regraft
