#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <stdexcept>

#include "engine/core/dtype.h"

// How each dtype stores a number. A floating dtype of under 32 bits decodes to a float exactly, and
// encodes a float that is in its range to nearest even. The code has no branches, so that loops
// over it vectorize.
namespace regraft::number_format {

inline constexpr uint32_t kFloatInfinity = 0x7f800000;
inline constexpr uint32_t kFloatNan = 0x7fc00000;
inline constexpr uint32_t kFloatMagnitude = 0x7fffffff;

// Drops the low `count` bits, rounding to nearest even.
constexpr uint32_t shift_right_rounded(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

enum class Specials : uint8_t {
  ieee,
  nan_at_top,            // No infinity.
  nan_at_negative_zero,  // No infinity either.
};

template <class Stored, int kMantissaBits, int kBias, Specials kSpecials, uint32_t kNan>
struct Format {
  using Bits = Stored;
  static constexpr int kSignShift = 32 - (8 * sizeof(Bits));
  static constexpr uint32_t kSign = 0x80000000 >> kSignShift;
  static constexpr uint32_t kInfinity = (kSign - 1) >> kMantissaBits << kMantissaBits;
  static constexpr uint32_t kRebias = (127 - kBias) << 23;
  // Adding this float shifts a subnormal value of the format into the low mantissa bits.
  static constexpr uint32_t kSubnormalMagic = (127 + 24 - kBias - kMantissaBits) << 23;

  static float decode(uint32_t bits) {
    const uint32_t magnitude = bits & (kSign - 1);
    const float subnormal =
        std::bit_cast<float>(kSubnormalMagic | magnitude) - std::bit_cast<float>(kSubnormalMagic);
    uint32_t wide = magnitude >> kMantissaBits == 0 ? std::bit_cast<uint32_t>(subnormal)
                                                    : (magnitude << (23 - kMantissaBits)) + kRebias;
    if (kSpecials == Specials::ieee) wide = magnitude == kInfinity ? kFloatInfinity : wide;
    const bool nan = kSpecials == Specials::ieee         ? magnitude > kInfinity
                     : kSpecials == Specials::nan_at_top ? magnitude == kNan
                                                         : bits == kNan;
    return std::bit_cast<float>(nan ? kFloatNan : wide | ((bits & kSign) << kSignShift));
  }

  static Bits encode(float value) {
    const uint32_t wide = std::bit_cast<uint32_t>(value) & kFloatMagnitude;
    const float shifted = std::bit_cast<float>(wide) + std::bit_cast<float>(kSubnormalMagic);
    uint32_t magnitude = wide < kRebias + (1 << 23)
                             ? std::bit_cast<uint32_t>(shifted) - kSubnormalMagic
                             : shift_right_rounded(wide - kRebias, 23 - kMantissaBits);
    if (kSpecials == Specials::ieee) magnitude = wide == kFloatInfinity ? kInfinity : magnitude;
    uint32_t sign = (std::bit_cast<uint32_t>(value) >> kSignShift) & kSign;
    if (kSpecials == Specials::nan_at_negative_zero) sign = magnitude == 0 ? 0 : sign;
    return static_cast<Bits>(wide > kFloatInfinity ? kNan : sign | magnitude);
  }
};

using Float16 = Format<uint16_t, 10, 15, Specials::ieee, 0x7e00>;
using E5m2 = Format<uint8_t, 2, 15, Specials::ieee, 0x7f>;
using E4m3fn = Format<uint8_t, 3, 7, Specials::nan_at_top, 0x7f>;
using E4m3fnuz = Format<uint8_t, 3, 8, Specials::nan_at_negative_zero, 0x80>;
using E5m2fnuz = Format<uint8_t, 2, 16, Specials::nan_at_negative_zero, 0x80>;

struct BFloat16 {
  using Bits = uint16_t;
  static float decode(uint32_t bits) {
    const auto value = std::bit_cast<float>(bits << 16);
    return value != value ? std::bit_cast<float>(kFloatNan) : value;
  }
  static Bits encode(float value) {
    return static_cast<Bits>(
        value != value ? kFloatNan >> 16 : shift_right_rounded(std::bit_cast<uint32_t>(value), 16));
  }
};

// This format has only an exponent. Ties round up, and its smallest value is a subnormal float.
struct E8m0 {
  using Bits = uint8_t;
  static constexpr uint32_t kSmallest = 1 << 22;
  static float decode(uint32_t bits) {
    return std::bit_cast<float>(bits == 0xff ? kFloatNan : bits == 0 ? kSmallest : bits << 23);
  }
  static Bits encode(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    return static_cast<Bits>(value != value      ? 0xff
                             : wide <= kSmallest ? 0
                                                 : (wide + kSmallest) >> 23);
  }
};

template <class T>
struct Native {
  using Bits = T;
  static T decode(T value) {
    return std::isnan(value) ? std::numeric_limits<T>::quiet_NaN() : value;
  }
  static T encode(auto value) { return decode(static_cast<T>(value)); }
};

struct Boolean {
  using Bits = uint8_t;
  static uint8_t decode(uint8_t bits) { return bits != 0; }
  static uint8_t encode(auto value) { return value != 0; }
};

// Calls `visit` with the format of a dtype that is neither complex nor packed.
template <class Visit>
void visit_format(DType dtype, Visit visit) {
  switch (dtype) {
      // clang-format off
    case DType::boolean: return visit(Boolean());
    case DType::uint8: return visit(Native<uint8_t>());
    case DType::int8: return visit(Native<int8_t>());
    case DType::uint16: return visit(Native<uint16_t>());
    case DType::int16: return visit(Native<int16_t>());
    case DType::uint32: return visit(Native<uint32_t>());
    case DType::int32: return visit(Native<int32_t>());
    case DType::uint64: return visit(Native<uint64_t>());
    case DType::int64: return visit(Native<int64_t>());
    case DType::float16: return visit(Float16());
    case DType::bfloat16: return visit(BFloat16());
    case DType::float32: return visit(Native<float>());
    case DType::float64: return visit(Native<double>());
    case DType::float8_e4m3fn: return visit(E4m3fn());
    case DType::float8_e5m2: return visit(E5m2());
    case DType::float8_e4m3fnuz: return visit(E4m3fnuz());
    case DType::float8_e5m2fnuz: return visit(E5m2fnuz());
    case DType::float8_e8m0fnu: return visit(E8m0());
    default: throw std::logic_error("a dtype without real values was cast");
      // clang-format on
  }
}

// The dtype of the two parts of a complex one. Any other dtype is returned as it is.
inline DType real_dtype(DType dtype) {
  if (dtype == DType::complex32) return DType::float16;
  if (dtype == DType::complex64) return DType::float32;
  return dtype == DType::complex128 ? DType::float64 : dtype;
}

}  // namespace regraft::number_format
