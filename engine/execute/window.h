#pragma once

#include "engine/checkpoint/boxes.h"
#include "engine/checkpoint/strided_copy.h"
#include "engine/core/dtype.h"

namespace regraft {

// Where a box's elements lie in memory. Strides are in bytes.
struct Window {
  std::byte* data = nullptr;
  Shape strides;
};

inline Window dense_window(std::byte* data, const Shape& size, DType dtype) {
  return {data, dense_strides(size, size_bytes(dtype))};
}

// The part of a window for `outer` that is for `inner`.
inline Window window_within(const Window& window, const Box& inner, const Box& outer) {
  return {window.data + offset_within(inner, outer, window.strides), window.strides};
}

inline bool is_dense(const Window& window, const Shape& size, DType dtype) {
  int64_t stride = size_bytes(dtype);
  for (size_t axis = size.size(); axis-- > 0; stride *= size[axis]) {
    if (size[axis] > 1 && window.strides[axis] != stride) return false;
  }
  return true;
}

inline void copy_window(const Shape& size, DType dtype, const Window& from, const Window& to) {
  strided_copy(size, size_bytes(dtype), from.data, from.strides, to.data, to.strides);
}

}  // namespace regraft
