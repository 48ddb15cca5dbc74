#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace regraft {

using Shape = std::vector<int64_t>;

// A rectangular part of a tensor.
struct Box {
  Shape start;
  Shape size;
  bool operator==(const Box&) const = default;
};

inline constexpr int kMaxRank = 64;
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

// Whether the rank and the product of the non-zero sizes are within the limits, with no size
// negative. Readers and actions check this once, and all later arithmetic trusts it.
bool is_valid(const Shape& shape);
int64_t element_count(const Shape& shape);
Shape row_major_strides(const Shape& shape);
// A negative axis counts from the end. Empty if there is no such axis.
std::optional<int> normalize_axis(int64_t axis, size_t rank);
std::string shape_text(const Shape& shape);  // "[768, 3]"
Box whole_box(const Shape& shape);

}  // namespace regraft
