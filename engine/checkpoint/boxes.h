#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "engine/core/shape.h"

namespace regraft {

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The dot product of an index and strides.
int64_t offset_of(const Shape& index, const Shape& strides);
// The offset of `inner`'s first element from `outer`'s first element.
int64_t offset_within(const Box& inner, const Box& outer, const Shape& strides);
Shape dense_strides(const Shape& size, int64_t element_bytes);
// Returns nullopt if the boxes share no element.
std::optional<Box> intersect(const Box& a, const Box& b);

// The shape of the largest contiguous row-major block of `size` with at most `max_elements`.
Shape band_size(const Shape& size, int64_t max_elements);

int64_t piece_count(const Shape& size, const Shape& piece_size);
// Cuts a box into pieces of at most `piece_size`, and returns piece `index` in row-major order.
Box piece_at(const Box& box, const Shape& piece_size, int64_t index);

template <class Visit>
void for_each_piece(const Box& box, const Shape& piece_size, Visit visit) {
  const int64_t count = piece_count(box.size, piece_size);
  for (int64_t i = 0; i < count; ++i) visit(piece_at(box, piece_size, i));
}

// Calls visit(a, b) for each index of `size` in row-major order, where a and b are the index's
// offsets under `strides_a` and `strides_b`.
template <class Visit>
void for_each_offset(const Shape& size, const Shape& strides_a, const Shape& strides_b,
                     Visit visit) {
  if (std::ranges::find(size, 0) != size.end()) return;
  Shape index(size.size());
  int64_t a = 0;
  int64_t b = 0;
  for (;;) {
    visit(a, b);
    size_t axis = size.size();
    for (; axis > 0 && ++index[axis - 1] == size[axis - 1]; --axis) {
      index[axis - 1] = 0;
      a -= (size[axis - 1] - 1) * strides_a[axis - 1];
      b -= (size[axis - 1] - 1) * strides_b[axis - 1];
    }
    if (axis == 0) return;
    a += strides_a[axis - 1];
    b += strides_b[axis - 1];
  }
}

// Calls visit(first, count), in order, for each contiguous run of the box's elements within a
// row-major tensor of `shape`.
template <class Visit>
void for_each_run(const Shape& shape, const Box& box, Visit visit) {
  Shape outer = box.size;
  int64_t count = 1;
  for (bool whole = true; whole && !outer.empty(); outer.pop_back()) {
    count *= outer.back();
    whole = outer.back() == shape[outer.size() - 1];
  }
  const Shape strides = row_major_strides(shape);
  const int64_t start = offset_of(box.start, strides);
  for_each_offset(outer, strides, strides,
                  [&](int64_t offset, int64_t) { visit(start + offset, count); });
}

// Splits the flat range [first, first + count) of a row-major tensor into a few boxes, in order.
std::vector<Box> boxes_of_run(const Shape& shape, int64_t first, int64_t count);

}  // namespace regraft
