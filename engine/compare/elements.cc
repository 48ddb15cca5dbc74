#include "engine/compare/elements.h"

#include <cstring>
#include <vector>

#include "engine/core/number_formats.h"

namespace regraft {
namespace {

// The value of each bit pattern of a small floating format.
template <class Format>
const float* value_table() {
  static const std::vector<float> table = [] {
    std::vector<float> values(size_t{1} << (8 * sizeof(typename Format::Bits)));
    for (uint32_t bits = 0; bits < values.size(); ++bits) values[bits] = Format::decode(bits);
    return values;
  }();
  return table.data();
}

template <class Bits, class Number, class Decode>
void widen_each(const std::byte* stored, std::span<Number> out, Decode decode) {
  for (size_t i = 0; i < out.size(); ++i) {
    Bits bits;
    std::memcpy(&bits, stored + i * sizeof bits, sizeof bits);
    out[i] = static_cast<Number>(decode(bits));
  }
}

}  // namespace

template <class Number>
void widen_elements(DType dtype, const std::byte* stored, std::span<Number> out) {
  using namespace number_format;
  visit_format(real_dtype(dtype), [&]<class Format>(Format) {
    using Bits = typename Format::Bits;
    if constexpr (std::is_same_v<Format, Native<Bits>>) {
      widen_each<Bits>(stored, out, [](Bits value) { return value; });
    } else if constexpr (std::is_same_v<Format, BFloat16>) {
      widen_each<Bits>(stored, out, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    } else {
      // This loop is not vectorized, so a lookup is faster than decoding.
      widen_each<Bits>(stored, out, [table = value_table<Format>()](Bits i) { return table[i]; });
    }
  });
}

template void widen_elements(DType, const std::byte*, std::span<double>);
template void widen_elements(DType, const std::byte*, std::span<long double>);

}  // namespace regraft
