#include "engine/execute/kernels/arithmetic.h"

#include <cmath>
#include <functional>
#include <limits>
#include <stdexcept>

#include "engine/core/checked.h"
#include "engine/execute/kernels/vectorized.h"

namespace regraft {
namespace {

using Operation = op::Elementwise::Kind;

template <class T>
bool is_finite(T value) {
  return std::abs(value) <= std::numeric_limits<T>::max();
}

template <class T>
T float_remainder(T a, T b) {
  const T rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// Not floor(a / b), whose quotient may round up to a whole number.
template <class T>
T float_floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = std::fmod(a, b);
  const T quotient = ((a - rest) / b) - static_cast<T>(rest != 0 && (rest < 0) != (b < 0));
  if (quotient == 0) return std::copysign(T{0}, a / b);
  const T whole = std::floor(quotient);
  return quotient - whole > T{0.5} ? whole + 1 : whole;
}

template <class T>
bool apply_floating(Operation kind, T* values, const T* others, int64_t count) {
  const auto apply = [&](auto operation) {
    int overflowed = 0;
    for (int64_t i = 0; i < count; ++i) {
      const T a = values[i];
      const T b = others[i];
      values[i] = operation(a, b);
      overflowed |= int{is_finite(a)} & int{is_finite(b)} & int{!is_finite(values[i])};
    }
    return overflowed != 0;
  };
  switch (kind) {
      // clang-format off
    case Operation::add: return apply([](T a, T b) { return a + b; });
    case Operation::subtract: return apply([](T a, T b) { return a - b; });
    case Operation::multiply: return apply([](T a, T b) { return a * b; });
    case Operation::divide: return apply([](T a, T b) { return a / b; });
    case Operation::minimum: return apply([](T a, T b) { return b < a || std::isnan(b) ? b : a; });
    case Operation::maximum: return apply([](T a, T b) { return b > a || std::isnan(b) ? b : a; });
    case Operation::floor_divide: return apply(float_floor_divide<T>);
    case Operation::remainder: return apply(float_remainder<T>);
    case Operation::less: return apply([](T a, T b) -> T { return a < b; });
    case Operation::less_equal: return apply([](T a, T b) -> T { return a <= b; });
    case Operation::equal: return apply([](T a, T b) -> T { return a == b; });
    case Operation::not_equal: return apply([](T a, T b) -> T { return a != b; });
    case Operation::sign: return apply([](T a, T) -> T { return (a > 0) - (a < 0); });
    case Operation::round: return apply([](T a, T) { return std::rint(a); });
    case Operation::floor: return apply([](T a, T) { return std::floor(a); });
    case Operation::negate: return apply([](T a, T) { return -a; });
    case Operation::abs: return apply([](T a, T) { return std::abs(a); });
    case Operation::sqrt: return apply([](T a, T) { return std::sqrt(a); });
    case Operation::rsqrt: return apply([](T a, T) { return 1 / std::sqrt(a); });
    default: throw std::logic_error("an inexact operation was applied without the backend");
      // clang-format on
  }
}

REGRAFT_VECTORIZED bool apply_float32(Operation kind, float* values, const float* others,
                                      int64_t count) {
  return apply_floating(kind, values, others, count);
}

using Integer = std::optional<int64_t>;

Integer rounded_quotient(int64_t a, int64_t b) {
  const Integer low = floor_divide(a, b);
  if (!low) return low;
  // The remainder has the sign of b, so neither difference can wrap.
  const int64_t below = *floor_remainder(a, b);
  const int64_t above = b - below;
  const bool rounds_up = below == above ? *low % 2 != 0 : (below > above) == (b > 0);
  return *low + static_cast<int64_t>(rounds_up);
}

REGRAFT_VECTORIZED bool apply_integers(Operation kind, int64_t* values, const int64_t* others,
                                       int64_t count) {
  const auto apply = [&](auto operation) {
    int overflowed = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Integer result = operation(values[i], others[i]);
      values[i] = result.value_or(0);
      overflowed |= int{!result};
    }
    return overflowed != 0;
  };
  using T = int64_t;
  switch (kind) {
      // clang-format off
    case Operation::add: return apply(checked_add);
    case Operation::subtract: return apply(checked_subtract);
    case Operation::multiply: return apply(checked_mul);
    case Operation::floor_divide: return apply(floor_divide);
    case Operation::remainder: return apply(floor_remainder);
    case Operation::rounded_divide: return apply(rounded_quotient);
    case Operation::shift_left: return apply(shift_left);
    case Operation::shift_right: return apply(shift_right);
    case Operation::bit_and: return apply(std::bit_and());
    case Operation::bit_or: return apply(std::bit_or());
    case Operation::minimum: return apply([](T a, T b) { return std::min(a, b); });
    case Operation::maximum: return apply([](T a, T b) { return std::max(a, b); });
    case Operation::less: return apply([](T a, T b) -> T { return a < b; });
    case Operation::less_equal: return apply([](T a, T b) -> T { return a <= b; });
    case Operation::equal: return apply([](T a, T b) -> T { return a == b; });
    case Operation::not_equal: return apply([](T a, T b) -> T { return a != b; });
    case Operation::sign: return apply([](T a, T) -> T { return (a > 0) - (a < 0); });
    case Operation::negate: return apply([](T a, T) { return checked_subtract(0, a); });
    case Operation::abs: return apply([](T a, T) { return a < 0 ? checked_subtract(0, a) : a; });
    default: throw std::logic_error("a floating operation was applied to integers");
      // clang-format on
  }
}

template <class Bits>
void copy_chosen_of(const bool* chosen, const std::byte* from, std::byte* to, int64_t count) {
  const auto* values = reinterpret_cast<const Bits*>(from);
  auto* out = reinterpret_cast<Bits*>(to);
  for (int64_t i = 0; i < count; ++i) {
    const auto mask = static_cast<Bits>(-static_cast<int>(chosen[i]));
    out[i] = (values[i] & mask) | (out[i] & ~mask);
  }
}

template <class T>
bool all_finite_of(const std::byte* values, int64_t count) {
  int finite = 1;
  for (int64_t i = 0; i < count; ++i) finite &= is_finite(reinterpret_cast<const T*>(values)[i]);
  return finite != 0;
}

template <class T>
void mask_non_finite_of(const std::byte* reference, std::byte* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    if (!is_finite(reinterpret_cast<const T*>(reference)[i])) reinterpret_cast<T*>(values)[i] = 1;
  }
}

}  // namespace

bool apply_exact(Operation kind, DType dtype, std::byte* values, const std::byte* others,
                 int64_t count) {
  if (others == nullptr) others = values;
  if (dtype == DType::float32) {
    return apply_float32(kind, reinterpret_cast<float*>(values),
                         reinterpret_cast<const float*>(others), count);
  }
  if (dtype == DType::float64) {
    return apply_floating(kind, reinterpret_cast<double*>(values),
                          reinterpret_cast<const double*>(others), count);
  }
  return apply_integers(kind, reinterpret_cast<int64_t*>(values),
                        reinterpret_cast<const int64_t*>(others), count);
}

void copy_chosen(DType dtype, const bool* chosen, const std::byte* from, std::byte* to,
                 int64_t count) {
  (size_bytes(dtype) == 4 ? copy_chosen_of<uint32_t> : copy_chosen_of<uint64_t>)(chosen, from, to,
                                                                                 count);
}

bool all_finite(DType dtype, const std::byte* values, int64_t count) {
  if (dtype == DType::float32) return all_finite_of<float>(values, count);
  return dtype != DType::float64 || all_finite_of<double>(values, count);
}

void mask_non_finite(DType dtype, const std::byte* reference, std::byte* values, int64_t count) {
  if (dtype == DType::float32) mask_non_finite_of<float>(reference, values, count);
  if (dtype == DType::float64) mask_non_finite_of<double>(reference, values, count);
}

}  // namespace regraft
