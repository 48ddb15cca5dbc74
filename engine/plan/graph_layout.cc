// The part of Graph that moves elements, and folds chains of such moves.

#include <algorithm>
#include <numeric>

#include "engine/plan/graph.h"

namespace regraft {
namespace {

std::vector<op::ViewAxis> identity_axes(size_t rank) {
  std::vector<op::ViewAxis> axes(rank);
  for (size_t i = 0; i < rank; ++i) axes[i].axis = static_cast<int>(i);
  return axes;
}

// Whether the view takes every element in row-major order, as when only axes of size 1 move.
bool keeps_order(Expr input, const std::vector<op::ViewAxis>& axes, const Shape& shape) {
  int previous = -1;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (shape[i] != input->shape[axes[i].axis] || axes[i].step != 1) return false;
    if (shape[i] == 1) continue;
    if (axes[i].axis < previous) return false;
    previous = axes[i].axis;
  }
  return true;
}

// Whether both are views of one tensor, and `next` starts along `axis` where `first` ends.
bool is_adjacent_slice(Expr first, Expr next, int axis) {
  const auto* a = std::get_if<op::View>(&first->op);
  const auto* b = std::get_if<op::View>(&next->op);
  if (!a || !b || a->input != b->input) return false;
  std::vector<op::ViewAxis> expected = a->axes;
  expected[axis].start += first->shape[axis] * expected[axis].step;
  return expected == b->axes;
}

}  // namespace

Expr Graph::view(Expr input, std::vector<op::ViewAxis> axes, Shape shape) {
  if (const op::Fill* constant = as_constant(input)) return fill(*constant, shape, input->dtype);
  if (const auto* inner = std::get_if<op::View>(&input->op)) {
    for (size_t i = 0; i < axes.size(); ++i) {
      const op::ViewAxis& below = inner->axes[axes[i].axis];
      const int64_t step = shape[i] > 1 ? below.step * axes[i].step : 1;
      axes[i] = {below.axis, below.start + axes[i].start * below.step, step};
    }
    input = inner->input;
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    if (shape[i] <= 1) axes[i].step = 1;
    if (shape[i] == 0) axes[i].start = 0;
  }
  if (keeps_order(input, axes, shape)) return reshape(input, std::move(shape));
  if (const Expr parts = slice_of_concat(input, axes, shape)) return parts;
  return intern(op::View{input, std::move(axes)}, std::move(shape), input->dtype);
}

// Rewrites a slice of a concat so that it depends only on the members that it overlaps.
Expr Graph::slice_of_concat(Expr input, const std::vector<op::ViewAxis>& axes, const Shape& shape) {
  const auto* joined = std::get_if<op::Concat>(&input->op);
  if (!joined || element_count(shape) == 0) return nullptr;
  const auto cut =
      static_cast<int>(std::ranges::find(axes, joined->axis, &op::ViewAxis::axis) - axes.begin());
  if (axes[cut].step != 1 || shape[cut] == input->shape[joined->axis]) return nullptr;

  std::vector<Expr> parts;
  int64_t offset = 0;
  for (const Expr member : joined->inputs) {
    const int64_t end = offset + member->shape[joined->axis];
    const int64_t first = std::max(offset, axes[cut].start);
    const int64_t last = std::min(end, axes[cut].start + shape[cut]);
    if (first < last) {
      std::vector<op::ViewAxis> part_axes = axes;
      Shape part_shape = shape;
      part_axes[cut].start = first - offset;
      part_shape[cut] = last - first;
      parts.push_back(view(member, std::move(part_axes), std::move(part_shape)));
    }
    offset = end;
  }
  return concat(parts, cut);
}

Expr Graph::reshape(Expr input, Shape shape) {
  if (const op::Fill* constant = as_constant(input)) return fill(*constant, shape, input->dtype);
  if (const auto* inner = std::get_if<op::Reshape>(&input->op)) input = inner->input;
  if (input->shape == shape) return input;
  return intern(op::Reshape{input}, std::move(shape), input->dtype);
}

Expr Graph::permute(Expr input, std::span<const int> order) {
  std::vector<op::ViewAxis> axes;
  Shape shape;
  for (const int axis : order) {
    axes.push_back({.axis = axis});
    shape.push_back(input->shape[axis]);
  }
  return view(input, std::move(axes), std::move(shape));
}

Expr Graph::swap_axes(Expr input, int one, int other) {
  std::vector<int> order(input->shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[one], order[other]);
  return permute(input, order);
}

Expr Graph::transpose(Expr matrices) {
  const auto rank = static_cast<int>(matrices->shape.size());
  return swap_axes(matrices, rank - 2, rank - 1);
}

Expr Graph::slice(Expr input, int axis, int64_t start, int64_t count, int64_t step) {
  std::vector<op::ViewAxis> axes = identity_axes(input->shape.size());
  Shape shape = input->shape;
  axes[axis] = {axis, start, step};
  shape[axis] = count;
  return view(input, std::move(axes), std::move(shape));
}

Expr Graph::broadcast(Expr input, const Shape& shape) {
  Shape padded(shape.size() - input->shape.size(), 1);
  padded.insert(padded.end(), input->shape.begin(), input->shape.end());
  std::vector<op::ViewAxis> axes = identity_axes(shape.size());
  for (size_t i = 0; i < shape.size(); ++i) {
    if (padded[i] != shape[i]) axes[i].step = 0;
  }
  return view(reshape(input, std::move(padded)), std::move(axes), shape);
}

Expr Graph::gather(Expr input, int axis, std::vector<int64_t> indices) {
  if (const auto* inner = std::get_if<op::Gather>(&input->op); inner && inner->axis == axis) {
    for (int64_t& index : indices) index = inner->indices[index];
    input = inner->input;
  }
  const auto count = static_cast<int64_t>(indices.size());
  const int64_t step = count > 1 ? indices[1] - indices[0] : 1;
  const auto breaks_step = [&](int64_t a, int64_t b) { return b - a != step; };
  if (std::ranges::adjacent_find(indices, breaks_step) == indices.end()) {
    return slice(input, axis, count > 0 ? indices[0] : 0, count, step);
  }
  Shape shape = input->shape;
  shape[axis] = count;
  return intern(op::Gather{input, axis, std::move(indices)}, std::move(shape), input->dtype);
}

Expr Graph::lookup(Expr input, int axis, Expr indices) {
  Shape shape = input->shape;
  shape[axis] = indices->shape[0];
  return intern(op::Lookup{input, indices, axis}, std::move(shape), input->dtype);
}

Expr Graph::concat(const std::vector<Expr>& inputs, int axis) {
  std::vector<Expr> members;
  Shape shape = inputs.front()->shape;
  shape[axis] = 0;
  for (const Expr input : inputs) {
    if (input->shape[axis] == 0) continue;
    shape[axis] += input->shape[axis];
    if (members.empty() || !is_adjacent_slice(members.back(), input, axis)) {
      members.push_back(input);
      continue;
    }
    const auto& first = std::get<op::View>(members.back()->op);
    Shape longer = members.back()->shape;
    longer[axis] += input->shape[axis];
    members.back() = view(first.input, first.axes, std::move(longer));
  }
  if (members.empty()) return inputs.front();
  if (members.size() == 1) return members.front();
  if (element_count(shape) == 0) return reshape(members.front(), std::move(shape));
  return intern(op::Concat{std::move(members), axis}, std::move(shape), inputs.front()->dtype);
}

}  // namespace regraft
