// A function for each block type. Each multiplies in ggml's order, and so gives its bits.

#include "engine/execute/kernels/gguf_blocks.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "engine/core/number_formats.h"
#include "engine/execute/kernels/vectorized.h"

namespace regraft {
namespace {

using Bytes = const uint8_t* __restrict;
using Values = float* __restrict;
using NibbleValues = std::array<float, 16>;

constexpr NibbleValues kIq4Values = {-127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113};
constexpr NibbleValues kDoubledE2m1 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

float half_at(Bytes at) { return number_format::Float16::decode(at[0] | (at[1] << 8)); }
int bits_of(uint32_t word, int first, int count) {
  return static_cast<int>((word >> first) & ((1U << count) - 1));
}

// 16 bytes hold 32 codes: the first 16 in their low nibbles, and the rest in their high ones.
template <class Value>
void decode_nibbles(Bytes codes, Values out, Value value) {
  for (int half = 0; half < 2; ++half) {
#pragma GCC unroll 1
    for (int i = 0; i < 16; ++i)
      out[(16 * half) + i] = value(bits_of(codes[i], 4 * half, 4), (16 * half) + i);
  }
}

// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, perhaps a minimum, perhaps the fifth bits, and the nibbles.
template <int kBits, bool kHasMinimum>
void decode_legacy(Bytes block, Values out) {
  const float scale = half_at(block);
  const float minimum = kHasMinimum ? half_at(block + 2) : 0;
  block += kHasMinimum ? 4 : 2;
  uint32_t fifths = 0;
  if (kBits == 5) std::memcpy(&fifths, block, 4);
  decode_nibbles(block + (kBits == 5 ? 4 : 0), out, [&](int nibble, int i) {
    const int code = nibble | (bits_of(fifths, i, 1) << 4);
    return kHasMinimum ? (scale * static_cast<float>(code)) + minimum
                       : scale * static_cast<float>(code - (1 << (kBits - 1)));
  });
}

void decode_q8_0(Bytes block, Values out) {
  const float scale = half_at(block);
  for (int i = 0; i < 32; ++i) out[i] = static_cast<int8_t>(block[2 + i]) * scale;
}

void decode_iq4_nl(Bytes block, Values out) {
  const float scale = half_at(block);
  decode_nibbles(block + 2, out, [&](int code, int) { return scale * kIq4Values[code]; });
}

void decode_iq4_xs(Bytes block, Values out) {
  for (int64_t group = 0; group < 8; ++group) {
    const int low = bits_of(block[4 + (group / 2)], static_cast<int>(group % 2) * 4, 4);
    const int high = bits_of(block[2 + (group / 4)], static_cast<int>(group % 4) * 2, 2);
    const float scale = half_at(block) * static_cast<float>((low | (high << 4)) - 32);
    decode_nibbles(block + 8 + (16 * group), out + (32 * group),
                   [&](int code, int) { return scale * kIq4Values[code]; });
  }
}

void decode_mxfp4(Bytes block, Values out) {
  const float scale = block[0] == 255 ? 0x1p127F : number_format::E8m0::decode(block[0]) / 2;
  decode_nibbles(block + 1, out, [&](int code, int) { return scale * kDoubledE2m1[code]; });
}

// The K types have groups of 16 or 32 values. Their bytes are used in runs of 32, each of which
// gives a few bits to several runs of values.

// Two bits of each of a group's 16 codes: 32 bytes hold four runs.
int crumb_of(Bytes bytes, int group, int i) {
  return bits_of(bytes[(group / 8 * 32) + (group % 2 * 16) + i], group % 8 / 2 * 2, 2);
}

template <class Value>
void decode_group(Values out, int group, int size, Value value) {
#pragma GCC unroll 1
  for (int i = 0; i < size; ++i) out[(group * size) + i] = value(i);
}

void decode_q2_k(Bytes block, Values out) {
  for (int group = 0; group < 16; ++group) {
    const float scale = half_at(block + 80) * static_cast<float>(block[group] & 15);
    const float minimum = half_at(block + 82) * static_cast<float>(block[group] >> 4);
    decode_group(out, group, 16, [&](int i) {
      return (scale * static_cast<float>(crumb_of(block + 16, group, i))) - minimum;
    });
  }
}

void decode_q3_k(Bytes block, Values out) {
  for (int group = 0; group < 16; ++group) {
    const int low = bits_of(block[96 + (group % 8)], group / 8 * 4, 4);
    const int high = bits_of(block[104 + (group % 4)], group / 4 * 2, 2);
    const float scale = half_at(block + 108) * static_cast<float>((low | (high << 4)) - 32);
    decode_group(out, group, 16, [&](int i) {
      const int third = bits_of(block[(group % 2 * 16) + i], group / 2, 1);
      return scale * static_cast<float>((crumb_of(block + 32, group, i) | (third << 2)) - 4);
    });
  }
}

template <int kBits>
void decode_q4_or_q5_k(Bytes block, Values out) {
  Bytes nibbles = block + (kBits == 5 ? 48 : 16);
  for (int group = 0; group < 8; ++group) {
    // Six bits for each scale and minimum. The last four borrow the top bits of the first four.
    const auto factor = [&](int which) {
      const int own = block[4 + (4 * which) + (group % 4)];
      const int borrowed = bits_of(block[12 + (group % 4)], 4 * which, 4) | ((own >> 6) << 4);
      return static_cast<float>(group < 4 ? own & 63 : borrowed);
    };
    const float scale = half_at(block) * factor(0);
    const float minimum = half_at(block + 2) * factor(1);
    decode_group(out, group, 32, [&](int i) {
      const int fifth = kBits == 5 ? bits_of(block[16 + i], group, 1) : 0;
      const int code = bits_of(nibbles[(group / 2 * 32) + i], group % 2 * 4, 4) | (fifth << 4);
      return (scale * static_cast<float>(code)) - minimum;
    });
  }
}

void decode_q6_k(Bytes block, Values out) {
  for (int group = 0; group < 16; ++group) {
    const float scale = half_at(block + 208) * static_cast<int8_t>(block[192 + group]);
    decode_group(out, group, 16, [&](int i) {
      const int low = bits_of(block[(group / 8 * 64) + (group % 4 * 16) + i], group % 8 / 4 * 4, 4);
      return scale * static_cast<float>((low | (crumb_of(block + 128, group, i) << 4)) - 32);
    });
  }
}

// NaN counts as the largest.
float largest_magnitude(const float* __restrict values) {
  uint32_t largest = 0;
#pragma GCC unroll 1
  for (int i = 0; i < 32; ++i)
    largest =
        std::max(largest, std::bit_cast<uint32_t>(values[i]) & number_format::kFloatMagnitude);
  return std::bit_cast<float>(largest);
}

// Returns the scale's inverse, or 0 if it has none.
float store_scale(float scale, uint8_t* block) {
  const uint16_t half = number_format::Float16::encode(scale);
  std::memcpy(block, &half, 2);
  return std::abs(scale) > 0x1p-127F ? 1 / scale : 0;
}

constexpr float kFloat16Overflow = 65520;

bool encode_q8_0(const float* __restrict values, uint8_t* __restrict block) {
  const float scale = largest_magnitude(values) / 127;
  if (!(scale < kFloat16Overflow)) return false;
  const float inverse = store_scale(scale, block);
  for (int i = 0; i < 32; ++i) {
    // Halves go away from zero. The addend is just under 0.5, so that nothing else rounds up.
    const float scaled = values[i] * inverse;
    block[2 + i] = static_cast<int>(scaled + std::copysign(0x1.fffffep-2F, scaled));
  }
  return true;
}

bool encode_q4_0(const float* __restrict values, uint8_t* __restrict block) {
  const float largest = largest_magnitude(values);
  if (!(largest / 8 < kFloat16Overflow)) return false;
  const float extreme =
      *std::find_if(values, values + 32, [&](float value) { return std::abs(value) == largest; });
  const float inverse = store_scale(extreme / -8, block);
  const auto code = [&](int i) {
    return std::min(15, static_cast<int>((values[i] * inverse) + 8.5F));
  };
#pragma GCC unroll 1
  for (int i = 0; i < 16; ++i) block[2 + i] = code(i) | (code(i + 16) << 4);
  return true;
}

}  // namespace

REGRAFT_VECTORIZED void decode_blocks(DType type, const uint8_t* blocks, std::span<float> values) {
  const auto each = [&, elements = block_elements(type), bytes = size_bytes(type)](auto decode) {
    for (int64_t i = 0; i * elements < std::ssize(values); ++i)
      decode(blocks + (i * bytes), &values[i * elements]);
  };
  switch (type) {
      // clang-format off
    case DType::q4_0: return each(decode_legacy<4, false>);
    case DType::q4_1: return each(decode_legacy<4, true>);
    case DType::q5_0: return each(decode_legacy<5, false>);
    case DType::q5_1: return each(decode_legacy<5, true>);
    case DType::q8_0: return each(decode_q8_0);
    case DType::q2_k: return each(decode_q2_k);
    case DType::q3_k: return each(decode_q3_k);
    case DType::q4_k: return each(decode_q4_or_q5_k<4>);
    case DType::q5_k: return each(decode_q4_or_q5_k<5>);
    case DType::q6_k: return each(decode_q6_k);
    case DType::iq4_nl: return each(decode_iq4_nl);
    case DType::iq4_xs: return each(decode_iq4_xs);
    case DType::mxfp4: return each(decode_mxfp4);
    default: throw std::logic_error("a block type without a kernel was decoded");
      // clang-format on
  }
}

REGRAFT_VECTORIZED bool encode_blocks(DType type, std::span<const float> values, uint8_t* blocks) {
  const int64_t bytes = size_bytes(type);
  bool fits = true;
  for (size_t i = 0; i < values.size(); i += 32, blocks += bytes)
    fits &= type == DType::q8_0 ? encode_q8_0(&values[i], blocks) : encode_q4_0(&values[i], blocks);
  return fits;
}

}  // namespace regraft
