#include "engine/core/shape.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "engine/core/checked.h"

namespace regraft {

bool is_valid(const Shape& shape) {
  if (shape.size() > kMaxRank) return false;
  int64_t product = 1;
  for (const int64_t size : shape) {
    const std::optional<int64_t> next = checked_mul(product, std::max<int64_t>(size, 1));
    if (size < 0 || !next || *next > kMaxElements) return false;
    product = *next;
  }
  return true;
}

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);  // As PyTorch does for an empty tensor.
  }
  return strides;
}

std::optional<int> normalize_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) return std::nullopt;
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

std::string shape_text(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Box whole_box(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }

}  // namespace regraft
