#include "engine/checkpoint/boxes.h"

namespace regraft {

int64_t offset_of(const Shape& index, const Shape& strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

int64_t offset_within(const Box& inner, const Box& outer, const Shape& strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < inner.start.size(); ++axis) {
    offset += (inner.start[axis] - outer.start[axis]) * strides[axis];
  }
  return offset;
}

Shape dense_strides(const Shape& size, int64_t element_bytes) {
  Shape strides = row_major_strides(size);
  for (int64_t& stride : strides) stride *= element_bytes;
  return strides;
}

std::optional<Box> intersect(const Box& a, const Box& b) {
  for (size_t axis = 0; axis < a.size.size(); ++axis) {
    if (std::min(a.start[axis] + a.size[axis], b.start[axis] + b.size[axis]) <=
        std::max(a.start[axis], b.start[axis])) {
      return std::nullopt;
    }
  }
  Box both = a;
  for (size_t axis = 0; axis < a.size.size(); ++axis) {
    both.start[axis] = std::max(a.start[axis], b.start[axis]);
    both.size[axis] =
        std::min(a.start[axis] + a.size[axis], b.start[axis] + b.size[axis]) - both.start[axis];
  }
  return both;
}

Shape band_size(const Shape& size, int64_t max_elements) {
  Shape band(size.size());
  for (size_t axis = size.size(); axis-- > 0;) {
    band[axis] = std::max<int64_t>(1, std::min(size[axis], max_elements));
    max_elements /= band[axis];
  }
  return band;
}

int64_t piece_count(const Shape& size, const Shape& piece_size) {
  int64_t count = 1;
  for (size_t axis = 0; axis < size.size(); ++axis) {
    count *= divide_up(size[axis], piece_size[axis]);
  }
  return count;
}

Box piece_at(const Box& box, const Shape& piece_size, int64_t index) {
  Box piece = box;
  for (size_t axis = box.size.size(); axis-- > 0;) {
    const int64_t across = divide_up(box.size[axis], piece_size[axis]);
    const int64_t skipped = index % across * piece_size[axis];
    piece.start[axis] += skipped;
    piece.size[axis] = std::min(piece_size[axis], box.size[axis] - skipped);
    index /= across;
  }
  return piece;
}

std::vector<Box> boxes_of_run(const Shape& shape, int64_t first, int64_t count) {
  const Shape strides = row_major_strides(shape);
  std::vector<Box> boxes;
  while (count > 0) {
    Box box{Shape(shape.size()), Shape(shape.size(), 1)};
    int64_t taken = 1;
    bool whole = true;
    for (size_t axis = shape.size(); axis-- > 0;) {
      box.start[axis] = first / strides[axis] % shape[axis];
      if (!whole) continue;
      box.size[axis] = std::min(shape[axis] - box.start[axis], count / taken);
      taken *= box.size[axis];
      whole = box.size[axis] == shape[axis];
    }
    boxes.push_back(std::move(box));
    first += taken;
    count -= taken;
  }
  return boxes;
}

}  // namespace regraft
