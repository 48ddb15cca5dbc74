#include <algorithm>

#include "engine/execute/evaluator.h"
#include "engine/plan/reshape_groups.h"

namespace regraft {
namespace {

Shape pick_axes(const Shape& values, const std::vector<size_t>& axes) {
  Shape picked;
  picked.reserve(axes.size());
  for (const size_t axis : axes) picked.push_back(values[axis]);
  return picked;
}

// Each short run would cost a whole call of evaluate(), so widen the box to cover the last axes as
// long as that adds few bytes.
Box with_longer_runs(const Box& box, const Node& node, const std::vector<ReshapeGroup>& groups) {
  Box wider = box;
  const Shape strides = dense_strides(node.shape, size_bytes(node.dtype));
  for (const ReshapeGroup& group : groups) {
    bool repeats = false;
    for (const size_t axis : group.output_axes) {
      if (repeats && strides[axis] * node.shape[axis] <= kShortRunBytes) {
        wider.start[axis] = 0;
        wider.size[axis] = node.shape[axis];
      }
      repeats = repeats || box.size[axis] > 1;
    }
  }
  return wider;
}

// The stride between a group's elements in `array`, where they must be evenly spaced.
int64_t run_stride(const ReshapeGroup& group, const Box& box, const StridedArray& array) {
  int64_t stride = 0;
  for (const size_t axis : group.output_axes) {
    if (box.size[axis] > 1) stride = array.strides[axis];
  }
  return stride;
}

// Calls visit(input box, destination) for input boxes that together make up the output box.
template <class Visit>
void for_each_input_box(std::span<const ReshapeGroup> groups, const Shape& shape,
                        const Shape& input_shape, const Box& box, const StridedArray& out,
                        Box& input, StridedArray& input_out, const Visit& visit) {
  if (groups.empty()) {
    visit(input, input_out);
    return;
  }
  const ReshapeGroup& group = groups.front();
  const Shape outer_shape = pick_axes(shape, group.output_axes);
  const Shape outer_strides = row_major_strides(outer_shape);
  const Shape out_strides = pick_axes(out.strides, group.output_axes);
  const Box part{pick_axes(box.start, group.output_axes), pick_axes(box.size, group.output_axes)};
  const Shape inner_shape = pick_axes(input_shape, group.input_axes);
  const Shape inner_strides = row_major_strides(inner_shape);
  const int64_t stride = run_stride(group, box, out);
  std::byte* const origin = input_out.data;
  for_each_run(outer_shape, part, [&](int64_t first, int64_t count) {
    int64_t offset_bytes = 0;
    for (size_t i = 0; i < outer_shape.size(); ++i) {
      offset_bytes +=
          ((first / outer_strides[i] % outer_shape[i]) - part.start[i]) * out_strides[i];
    }
    for (const Box& inner : boxes_of_run(inner_shape, first, count)) {
      for (size_t i = 0; i < inner_shape.size(); ++i) {
        input.start[group.input_axes[i]] = inner.start[i];
        input.size[group.input_axes[i]] = inner.size[i];
        input_out.strides[group.input_axes[i]] = inner_strides[i] * stride;
      }
      input_out.data = origin + offset_bytes;
      for_each_input_box(groups.subspan(1), shape, input_shape, box, out, input, input_out, visit);
      offset_bytes += element_count(inner.size) * stride;
    }
  });
}

}  // namespace

void Evaluator::copy_layout(const op::Reshape& op, Expr expr, const Box& box,
                            const StridedArray& out) {
  const std::vector<ReshapeGroup> groups = reshape_groups(expr->shape, op.input->shape);
  const auto copy_runs = [&](const Box& part, const StridedArray& array) {
    const size_t rank = op.input->shape.size();
    Box input{Shape(rank, 0), Shape(rank, 1)};
    StridedArray input_out{array.data, Shape(rank)};
    for_each_input_box(
        groups, expr->shape, op.input->shape, part, array, input, input_out,
        [&](const Box& from, const StridedArray& to) { evaluate(op.input, from, to); });
  };

  // If `out` is not contiguous, collect the runs in scratch memory and transpose them together.
  const Box wider = with_longer_runs(box, *expr, groups);
  const auto is_single_run = [&](const ReshapeGroup& group) {
    return std::ranges::count_if(group.output_axes,
                                 [&](size_t axis) { return box.size[axis] > 1; }) <= 1;
  };
  if (wider == box &&
      (is_dense(out, box.size, expr->dtype) || std::ranges::all_of(groups, is_single_run))) {
    copy_runs(box, out);
    return;
  }
  for_each_piece(wider, band_size(wider.size, tiling_->max_elements), [&](const Box& piece) {
    const std::optional<Box> part = intersect(piece, box);
    if (!part) return;
    const Scratch::Buffer values = scratch_for(expr, piece.size);
    const StridedArray from = dense_array(values.data(), piece.size, expr->dtype);
    copy_runs(piece, from);
    copy_array(part->size, expr->dtype, subarray(from, *part, piece), subarray(out, *part, box));
  });
}

}  // namespace regraft
