#pragma once

#include <cstdint>
#include <optional>

namespace regraft {

// For numbers that come from a file or a recipe. Empty on overflow.
inline std::optional<int64_t> checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? std::nullopt : std::optional(sum);
}

inline std::optional<int64_t> checked_subtract(int64_t a, int64_t b) {
  int64_t difference = 0;
  return __builtin_sub_overflow(a, b, &difference) ? std::nullopt : std::optional(difference);
}

inline std::optional<int64_t> checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? std::nullopt : std::optional(product);
}

// Python's //, %, << and >>. Also empty for a division by zero, or a negative shift.
inline std::optional<int64_t> floor_divide(int64_t a, int64_t b) {
  if (b == 0) return std::nullopt;
  if (b == -1) return checked_subtract(0, a);
  return (a / b) - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

inline std::optional<int64_t> floor_remainder(int64_t a, int64_t b) {
  if (b == 0) return std::nullopt;
  const int64_t rest = b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

inline std::optional<int64_t> shift_left(int64_t a, int64_t bits) {
  if (bits < 0 || bits > 63) return bits > 0 && a == 0 ? std::optional(a) : std::nullopt;
  return (a << bits) >> bits == a ? std::optional(a << bits) : std::nullopt;
}

inline std::optional<int64_t> shift_right(int64_t a, int64_t bits) {
  return bits < 0 ? std::nullopt : std::optional(a >> (bits > 63 ? 63 : bits));
}

}  // namespace regraft
