#include "engine/execute/kernels/arithmetic.h"

#include <cmath>
#include <limits>
#include <stdexcept>

#include "engine/execute/kernels/vectorized.h"

namespace regraft {
namespace {

using Operation = op::Elementwise::Kind;

template <class T>
bool is_finite(T value) {
  return std::abs(value) <= std::numeric_limits<T>::max();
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

bool apply_integer(Operation kind, int64_t& a, int64_t b) {
  switch (kind) {
      // clang-format off
    case Operation::add: return __builtin_add_overflow(a, b, &a);
    case Operation::subtract: return __builtin_sub_overflow(a, b, &a);
    case Operation::multiply: return __builtin_mul_overflow(a, b, &a);
    case Operation::minimum: a = std::min(a, b); return false;
    case Operation::maximum: a = std::max(a, b); return false;
    case Operation::negate: return __builtin_sub_overflow(0, b, &a);
    case Operation::abs: return a < 0 && __builtin_sub_overflow(0, b, &a);
    default: throw std::logic_error("a floating operation was applied to integers");
      // clang-format on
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

bool is_exact(Operation kind) {
  return kind != Operation::power && kind != Operation::exp && kind != Operation::log;
}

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
  bool overflowed = false;
  for (int64_t i = 0; i < count; ++i) {
    overflowed |= apply_integer(kind, reinterpret_cast<int64_t*>(values)[i],
                                reinterpret_cast<const int64_t*>(others)[i]);
  }
  return overflowed;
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
