#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "engine/core/shape.h"

namespace regraft {

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The sum of index times stride.
int64_t offset_of(const Shape& index, const Shape& strides);
// Where `inner` starts, from the start of `outer`.
int64_t offset_within(const Box& inner, const Box& outer, const Shape& strides);
Shape dense_strides(const Shape& size, int64_t element_bytes);
// Empty if they share no element.
std::optional<Box> intersect(const Box& a, const Box& b);

// The size of the longest row-major run of `size`, of at most `most_elements`, that is a box.
Shape band_size(const Shape& size, int64_t most_elements);

int64_t piece_count(const Shape& size, const Shape& piece_size);
// Cuts a box into pieces of at most `piece_size`, numbered in row-major order.
Box piece_at(const Box& box, const Shape& piece_size, int64_t index);

template <class Visit>
void for_each_piece(const Box& box, const Shape& piece_size, Visit visit) {
  const int64_t count = piece_count(box.size, piece_size);
  for (int64_t i = 0; i < count; ++i) visit(piece_at(box, piece_size, i));
}

// Calls visit(a, b) for each index of `size`, in row-major order, with its offsets under both
// strides.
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

// Calls visit(first, count) for each run of the box's elements that are neighbours in a row-major
// tensor of `shape`, in order.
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

// The few boxes that hold, in order, `count` elements of a row-major tensor from `first` on.
std::vector<Box> boxes_of_run(const Shape& shape, int64_t first, int64_t count);

}  // namespace regraft
