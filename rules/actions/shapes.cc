#include "rules/actions/shapes.h"

#include <fmt/format.h>

#include <algorithm>

#include "rules/actions/context.h"

namespace regraft {

Expr checked_reshape(Graph& graph, Expr input, Shape shape) {
  const std::string asked = shape_text(shape);
  const int64_t count = element_count(input->shape);
  const auto free = std::ranges::find(shape, -1);
  if (free != shape.end()) *free = 1;
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
    reject(asked + " is not a shape", "at most one size may be -1");
  checked_shape(shape);
  if (const int64_t rest = element_count(shape); free != shape.end() && rest > 0) {
    *free = count / rest;
  }
  if (element_count(shape) != count) {
    reject(fmt::format("its {} elements do not fill the shape {}", count, asked));
  }
  return graph.reshape(input, std::move(shape));
}

std::vector<int> distinct_axes(const std::vector<int64_t>& axes, size_t rank) {
  std::vector<int> result;
  result.reserve(axes.size());
  for (const int64_t axis : axes) result.push_back(checked_axis(axis, rank));
  std::ranges::sort(result);
  if (const auto twice = std::ranges::adjacent_find(result); twice != result.end()) {
    reject(fmt::format("axis {} is named twice", *twice));
  }
  return result;
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[result.size() - shorter.size() + i];
    if (size == 1) size = shorter[i];
    if (size != shorter[i] && shorter[i] != 1) {
      reject(fmt::format("{} and {} do not broadcast", shape_text(a), shape_text(b)),
             "line their axes up with reshape(x, shape)");
    }
  }
  return checked_shape(result);
}

Shape without_axis(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

}  // namespace regraft
