#include "engine/execute/kernels/bit_fields.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "engine/execute/kernels/vectorized.h"

namespace regraft {
namespace {

using FieldOrder = op::Repack::Order;

constexpr int64_t kFieldsAtOnce = 1024;

uint32_t swap_nibbles(uint32_t word) {
  return ((word & 0x0f0f0f0f) << 4) | ((word >> 4) & 0x0f0f0f0f);
}

// Exchanges the bits under `mask` with those `distance` above them.
uint32_t swap_bits(uint32_t word, uint32_t mask, int distance) {
  const uint32_t differing = (word ^ (word >> distance)) & mask;
  return word ^ differing ^ (differing << distance);
}

template <class Change>
void change_words(uint8_t* bytes, int64_t size_bytes, Change change) {
  for (int64_t at = 0; at + 4 <= size_bytes; at += 4) {
    uint32_t word = 0;
    std::memcpy(&word, bytes + at, 4);
    word = change(word);
    std::memcpy(bytes + at, &word, 4);
  }
}

bool fills_words(op::Repack::Fields layout) { return 32 % layout.bits == 0; }

// Turns stored words into a plain stream of fields, or with `stores` back.
void reorder_words(op::Repack::Fields layout, uint8_t* packed, int64_t count, bool stores) {
  const int64_t size_bytes = count / 8 * layout.bits;
  if (layout.is_less_one && fills_words(layout)) {
    const uint32_t ones = UINT32_MAX / ((1U << layout.bits) - 1);
    change_words(packed, size_bytes,
                 [step = stores ? -ones : ones](uint32_t w) { return w + step; });
  }
  if (layout.order == FieldOrder::high_nibble_first) change_words(packed, size_bytes, swap_nibbles);
  if (layout.order != FieldOrder::even_then_odd) return;
  const auto bytes = [](uint32_t word) { return swap_bits(word, 0x0000ff00, 8); };
  const auto nibbles = [](uint32_t word) { return swap_bits(word, 0x00f000f0, 4); };
  change_words(packed, size_bytes,
               [&](uint32_t word) { return stores ? bytes(nibbles(word)) : nibbles(bytes(word)); });
}

}  // namespace

REGRAFT_VECTORIZED void unpack_fields(op::Repack::Fields layout, uint8_t* __restrict packed,
                                      uint8_t* __restrict fields, int64_t count) {
  reorder_words(layout, packed, count, false);
  const int bits = layout.bits;
  if (bits == 8) {
    std::memcpy(fields, packed, count);
  } else if (bits == 4) {
    for (int64_t i = 0; i < count / 2; ++i) {
      fields[2 * i] = packed[i] & 15;
      fields[(2 * i) + 1] = packed[i] >> 4;
    }
  } else {
    const uint64_t step = layout.is_less_one && !fills_words(layout) ? 1 : 0;
    for (int64_t i = 0; i < count; i += 8, packed += bits) {
      uint64_t eight = 0;
      for (int j = 0; j < bits; ++j) eight |= uint64_t{packed[j]} << (8 * j);
      for (int j = 0; j < 8; ++j)
        fields[i + j] = ((eight >> (j * bits)) + step) & ((1U << bits) - 1);
    }
  }
}

REGRAFT_VECTORIZED void pack_fields(op::Repack::Fields layout, uint8_t* __restrict fields,
                                    uint8_t* __restrict packed, int64_t count) {
  const int bits = layout.bits;
  if (bits == 8) {
    std::memcpy(packed, fields, count);
  } else if (bits == 4) {
    for (int64_t i = 0; i < count / 2; ++i)
      packed[i] = (fields[2 * i] & 15) | (fields[(2 * i) + 1] << 4);
  } else {
    const uint64_t step = layout.is_less_one && !fills_words(layout) ? 1 : 0;
    for (int64_t i = 0; i < count; i += 8) {
      uint64_t eight = 0;
      for (int j = 0; j < 8; ++j)
        eight |= ((fields[i + j] - step) & ((1U << bits) - 1)) << (j * bits);
      for (int j = 0; j < bits; ++j) packed[(i / 8 * bits) + j] = eight >> (8 * j);
    }
  }
  reorder_words(layout, packed, count, true);
}

REGRAFT_VECTORIZED void look_up_fields(op::Repack::Fields layout, std::span<const float> table,
                                       uint8_t* packed, std::span<float> values) {
  std::array<float, 256> entries{};
  std::ranges::copy(table, entries.begin());
  const int64_t count = std::ssize(values);
  if (layout.bits == 4) {
    // One look-up for both fields of a byte takes half the time.
    reorder_words(layout, packed, count, false);
    std::array<std::array<float, 2>, 256> pairs{};
    for (size_t byte = 0; byte < 256; ++byte)
      pairs[byte] = {entries[byte & 15], entries[byte >> 4]};
    for (int64_t i = 0; i < count / 2; ++i) std::memcpy(&values[2 * i], &pairs[packed[i]], 8);
    return;
  }
  std::array<uint8_t, kFieldsAtOnce> fields{};
  for (int64_t done = 0; done < count; done += kFieldsAtOnce) {
    const int64_t step = std::min(kFieldsAtOnce, count - done);
    unpack_fields(layout, packed + (done / 8 * layout.bits), fields.data(), step);
    for (int64_t i = 0; i < step; ++i) values[done + i] = entries[fields[i]];
  }
}

REGRAFT_VECTORIZED void find_nearest(std::span<const float> table, std::span<const float> values,
                                     uint8_t* indices) {
  std::array<float, kFieldsAtOnce> least{};
  std::array<int, kFieldsAtOnce> best{};
  for (int64_t done = 0; done < std::ssize(values); done += kFieldsAtOnce) {
    const int64_t step = std::min(kFieldsAtOnce, std::ssize(values) - done);
    least.fill(INFINITY);
    best.fill(0);
    for (int entry = 0; entry < std::ssize(table); ++entry) {
      for (int64_t i = 0; i < step; ++i) {
        const float distance = std::abs(values[done + i] - table[entry]);
        // Later entries are larger, and a maximum is vectorized where a conditional store is not.
        best[i] = std::max(best[i], entry * static_cast<int>(distance < least[i]));
        least[i] = std::min(distance, float{least[i]});
      }
    }
    std::copy_n(best.begin(), step, indices + done);
  }
}

}  // namespace regraft
