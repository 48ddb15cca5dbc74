#include "engine/execute/kernels/rank.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

namespace regraft {
namespace {

template <class T>
using KeyOf = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
template <class T>
constexpr KeyOf<T> kTopBit = KeyOf<T>{1} << ((8 * sizeof(T)) - 1);

template <class T>
KeyOf<T> sorting_key(T value) {
  const auto bits = std::bit_cast<KeyOf<T>>(value + 0);  // Adding zero turns -0.0 into 0.0.
  if constexpr (std::is_integral_v<T>) return bits ^ kTopBit<T>;
  return bits ^ (kTopBit<T> | (0 - (bits / kTopBit<T>)));
}

template <class Visit>
auto visit_type(DType dtype, Visit visit) {
  if (dtype == DType::float32) return visit(float{});
  return dtype == DType::float64 ? visit(double{}) : visit(int64_t{});
}

}  // namespace

uint64_t key_of(DType dtype, const std::byte* value) {
  return visit_type(dtype, [&]<class T>(T) -> uint64_t {
    return sorting_key(*reinterpret_cast<const T*>(value));
  });
}

void write_value_of_key(DType dtype, uint64_t key, std::byte* out) {
  visit_type(dtype, [&]<class T>(T) {
    const bool is_flipped = !std::is_integral_v<T> && (key & kTopBit<T>) == 0;
    const auto bits = static_cast<KeyOf<T>>(is_flipped ? ~key : key ^ kTopBit<T>);
    std::memcpy(out, &bits, sizeof(T));
  });
}

bool count_digits(DType dtype, const std::byte* values, int64_t count, uint64_t prefix, int shift,
                  std::span<int64_t> histogram) {
  return visit_type(dtype, [&]<class T>(T) {
    bool has_nan = false;
    const uint64_t first_digit = prefix >> shift;
    for (const T value : std::span(reinterpret_cast<const T*>(values), count)) {
      has_nan |= std::isnan(value);
      const uint64_t digit = (uint64_t{sorting_key(value)} >> shift) - first_digit;
      if (digit < histogram.size()) ++histogram[digit];
    }
    return has_nan;
  });
}

}  // namespace regraft
