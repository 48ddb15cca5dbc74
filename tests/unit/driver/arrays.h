#pragma once

#include <doctest/doctest.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <numeric>

#include "engine/core/dtype.h"
#include "engine/core/shape.h"

// Plain loops that work out what a migration should give, with none of the engine's code.
namespace regraft::testing {

struct Array {
  Shape shape;
  std::vector<double> values;  // Row-major. For another dtype than float32, each element's bits.
  DType dtype = DType::float32;

  bool operator==(const Array&) const = default;
};
using Arrays = std::map<std::string, Array>;

inline Array counting(const Shape& shape, double first) {
  Array array{shape, std::vector<double>(element_count(shape))};
  std::iota(array.values.begin(), array.values.end(), first);
  return array;
}

inline Array filled(const Shape& shape, double value) {
  return {shape, std::vector<double>(element_count(shape), value)};
}

inline Array transposed(const Array& matrix) {
  const int64_t height = matrix.shape.at(0);
  const int64_t width = matrix.shape.at(1);
  Array result{{width, height}, {}, matrix.dtype};
  for (int64_t column = 0; column < width; ++column) {
    for (int64_t row = 0; row < height; ++row)
      result.values.push_back(matrix.values[(row * width) + column]);
  }
  return result;
}

// array[start:stop]
inline Array rows(const Array& array, int64_t start, int64_t stop) {
  const int64_t width = std::ssize(array.values) / array.shape.at(0);
  const auto first = array.values.begin();
  Array result{array.shape, {first + (start * width), first + (stop * width)}, array.dtype};
  result.shape[0] = stop - start;
  return result;
}

// torch.cat([top, bottom])
inline Array joined(Array top, const Array& bottom) {
  top.shape.at(0) += bottom.shape.at(0);
  top.values.insert(top.values.end(), bottom.values.begin(), bottom.values.end());
  return top;
}

}  // namespace regraft::testing

template <>
struct doctest::StringMaker<regraft::testing::Array> {
  static String convert(const regraft::testing::Array& array) {
    const auto first = array.values.begin();
    const auto last = first + std::min<ptrdiff_t>(std::ssize(array.values), 48);
    return fmt::format("{} {}: {}", regraft::dtype_name(array.dtype), array.shape,
                       fmt::join(first, last, " "))
        .c_str();
  }
};

template <>
struct doctest::StringMaker<regraft::testing::Arrays> {
  static String convert(const regraft::testing::Arrays& arrays) {
    std::string text = "\n";
    for (const auto& [name, array] : arrays)
      text += fmt::format("    {} {}\n", name, toString(array).c_str());
    return text.c_str();
  }
};
