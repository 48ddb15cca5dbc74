#pragma once

#include "engine/checkpoint/boxes.h"
#include "engine/checkpoint/strided_copy.h"
#include "engine/core/dtype.h"

namespace regraft {

// Where a box's elements lie in memory. Strides are in bytes.
struct StridedArray {
  std::byte* data = nullptr;
  Shape strides;
};

inline StridedArray dense_array(std::byte* data, const Shape& size, DType dtype) {
  return {data, dense_strides(size, size_bytes(dtype))};
}

// Given the array that holds the box `outer`, returns the part that holds `inner`.
inline StridedArray subarray(const StridedArray& array, const Box& inner, const Box& outer) {
  return {array.data + offset_within(inner, outer, array.strides), array.strides};
}

inline bool is_dense(const StridedArray& array, const Shape& size, DType dtype) {
  int64_t stride = size_bytes(dtype);
  for (size_t axis = size.size(); axis-- > 0; stride *= size[axis]) {
    if (size[axis] > 1 && array.strides[axis] != stride) return false;
  }
  return true;
}

inline void copy_array(const Shape& size, DType dtype, const StridedArray& from,
                       const StridedArray& to) {
  strided_copy(size, size_bytes(dtype), from.data, from.strides, to.data, to.strides);
}

}  // namespace regraft
