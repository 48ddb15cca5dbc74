#include "engine/compare/elements.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace regraft {
namespace {

enum class Specials : uint8_t { ieee, top_is_nan, negative_zero_is_nan };

// The value of each bit pattern of a small floating format.
std::vector<float> value_table(int exponent_bits, int fraction_bits, int bias, Specials specials) {
  const int sign = 1 << (exponent_bits + fraction_bits);
  std::vector<float> values(2 * sign);
  for (int bits = 0; bits < sign; ++bits) {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    const int significand = exponent == 0 ? 2 * fraction : fraction + (1 << fraction_bits);
    float value = std::ldexp(static_cast<float>(significand), exponent - bias - fraction_bits);
    if (specials == Specials::ieee && exponent == (1 << exponent_bits) - 1) {
      value = fraction == 0 ? INFINITY : NAN;
    }
    if (specials == Specials::top_is_nan && bits == sign - 1) value = NAN;
    values[bits] = value;
    values[sign + bits] = specials == Specials::negative_zero_is_nan && bits == 0 ? NAN : -value;
  }
  return values;
}

template <class Stored, class Number, class Convert>
void widen_each(const std::byte* stored, std::span<Number> out, Convert convert) {
  for (size_t i = 0; i < out.size(); ++i) {
    Stored value;
    std::memcpy(&value, stored + i * sizeof value, sizeof value);
    out[i] = static_cast<Number>(convert(value));
  }
}

template <class Stored, class Number>
void widen_native(const std::byte* stored, std::span<Number> out) {
  widen_each<Stored>(stored, out, [](Stored value) { return value; });
}

template <class Stored, int kExponentBits, int kBias, Specials kSpecials, class Number>
void widen_small(const std::byte* stored, std::span<Number> out) {
  static const std::vector<float> values =
      value_table(kExponentBits, 8 * sizeof(Stored) - 1 - kExponentBits, kBias, kSpecials);
  widen_each<Stored>(stored, out, [](Stored bits) { return values[bits]; });
}

}  // namespace

template <class Number>
void widen_elements(DType dtype, const std::byte* stored, std::span<Number> out) {
  // clang-format off
  switch (dtype) {
    case DType::boolean:
      return widen_each<uint8_t>(stored, out, [](uint8_t byte) { return byte != 0; });
    case DType::uint8: return widen_native<uint8_t>(stored, out);
    case DType::int8: return widen_native<int8_t>(stored, out);
    case DType::uint16: return widen_native<uint16_t>(stored, out);
    case DType::int16: return widen_native<int16_t>(stored, out);
    case DType::uint32: return widen_native<uint32_t>(stored, out);
    case DType::int32: return widen_native<int32_t>(stored, out);
    case DType::uint64: return widen_native<uint64_t>(stored, out);
    case DType::int64: return widen_native<int64_t>(stored, out);
    case DType::float32: case DType::complex64: return widen_native<float>(stored, out);
    case DType::float64: case DType::complex128: return widen_native<double>(stored, out);
    case DType::float16: case DType::complex32:
      return widen_small<uint16_t, 5, 15, Specials::ieee>(stored, out);
    case DType::bfloat16:
      return widen_each<uint16_t>(stored, out, [](uint32_t bits) {
        return std::bit_cast<float>(bits << 16);
      });
    case DType::float8_e4m3fn: return widen_small<uint8_t, 4, 7, Specials::top_is_nan>(stored, out);
    case DType::float8_e5m2: return widen_small<uint8_t, 5, 15, Specials::ieee>(stored, out);
    case DType::float8_e4m3fnuz:
      return widen_small<uint8_t, 4, 8, Specials::negative_zero_is_nan>(stored, out);
    case DType::float8_e5m2fnuz:
      return widen_small<uint8_t, 5, 16, Specials::negative_zero_is_nan>(stored, out);
    case DType::float8_e8m0fnu:
      return widen_each<uint8_t>(stored, out, [](uint8_t bits) {
        return bits == 255 ? NAN : std::ldexp(1.0F, bits - 127);
      });
    default: throw std::logic_error("this dtype has no values to widen");
  }
  // clang-format on
}

template void widen_elements(DType, const std::byte*, std::span<double>);
template void widen_elements(DType, const std::byte*, std::span<long double>);

}  // namespace regraft
