#pragma once

#include <bit>
#include <cstdint>
#include <limits>

// The floating dtypes of under 32 bits. Each decodes to a float exactly, and encodes one that is in
// its range to nearest even. The code has no branches, so that loops over it vectorize.
namespace regraft::small_float {

inline constexpr uint32_t kFloatInfinity = 0x7f800000;
inline constexpr uint32_t kFloatNan = 0x7fc00000;
inline constexpr uint32_t kFloatMagnitude = 0x7fffffff;

// Drops the low `count` bits, rounding to nearest even.
constexpr uint32_t round_off(uint32_t bits, int count) {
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
  // A float whose last bit is worth this format's least value.
  static constexpr uint32_t kRuler = (127 + 24 - kBias - kMantissaBits) << 23;

  static float decode(uint32_t bits) {
    const uint32_t magnitude = bits & (kSign - 1);
    const float subnormal = std::bit_cast<float>(kRuler | magnitude) - std::bit_cast<float>(kRuler);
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
    const float ruled = std::bit_cast<float>(wide) + std::bit_cast<float>(kRuler);
    uint32_t magnitude = wide < kRebias + (1 << 23) ? std::bit_cast<uint32_t>(ruled) - kRuler
                                                    : round_off(wide - kRebias, 23 - kMantissaBits);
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
    return static_cast<Bits>(value != value ? kFloatNan >> 16
                                            : round_off(std::bit_cast<uint32_t>(value), 16));
  }
};

// An exponent alone. Ties round up, and its least value is a subnormal float.
struct E8m0 {
  using Bits = uint8_t;
  static constexpr uint32_t kLeast = 1 << 22;
  static float decode(uint32_t bits) {
    return std::bit_cast<float>(bits == 0xff ? kFloatNan : bits == 0 ? kLeast : bits << 23);
  }
  static Bits encode(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    return static_cast<Bits>(value != value ? 0xff : wide <= kLeast ? 0 : (wide + kLeast) >> 23);
  }
};

}  // namespace regraft::small_float
