#include "engine/storage/checksum.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>

#include "engine/core/text.h"

namespace regraft {
namespace {

// Polynomials over GF(2) are stored in the CRC's bit order, with x^0 in the top bit.
constexpr uint32_t kPolynomialOne = 0x80000000;

constexpr uint32_t generator_of(ChecksumKind kind) {
  return kind == ChecksumKind::crc32 ? 0xedb88320 : 0x82f63b78;
}

constexpr uint32_t multiply_modulo(ChecksumKind kind, uint32_t a, uint32_t b) {
  const uint32_t generator = generator_of(kind);
  uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    product ^= b & (0 - (a >> 31));
    b = (b >> 1) ^ (generator & (0 - (b & 1)));
  }
  return product;
}

// Entry [place][digit] is x^(8 * digit * 16^place), for each hex digit of a byte count.
constexpr auto zero_factors(ChecksumKind kind) {
  std::array<std::array<uint32_t, 16>, 16> factors{};
  uint32_t unit = kPolynomialOne >> 8;
  for (auto& place : factors) {
    uint32_t power = kPolynomialOne;
    for (uint32_t& factor : place) {
      factor = power;
      power = multiply_modulo(kind, power, unit);
    }
    unit = power;
  }
  return factors;
}

// Appending `count_bytes` zero bytes to the data multiplies its CRC remainder by this.
uint32_t zeros_factor(ChecksumKind kind, int64_t count_bytes) {
  static constexpr auto kCrc32 = zero_factors(ChecksumKind::crc32);
  static constexpr auto kCrc32c = zero_factors(ChecksumKind::crc32c);
  const auto& factors = kind == ChecksumKind::crc32 ? kCrc32 : kCrc32c;
  uint32_t factor = kPolynomialOne;
  for (size_t place = 0; count_bytes != 0; ++place, count_bytes >>= 4) {
    if (count_bytes % 16 != 0) {
      factor = multiply_modulo(kind, factor, factors[place][count_bytes % 16]);
    }
  }
  return factor;
}

// This needs a strong hash. With SplitMix64's mixer, doubling an offset often doubles its hash.
uint64_t hash_offset(int64_t offset_bytes) {
  return hash_number({reinterpret_cast<const char*>(&offset_bytes), sizeof(offset_bytes)}, 0);
}

}  // namespace

uint32_t checksum(ChecksumKind kind, std::span<const std::byte> bytes, uint32_t previous) {
  if (kind == ChecksumKind::none) return 0;
  while (!bytes.empty()) {
    // crc32_iscsi takes an int for the length, and a mutable pointer that it only reads.
    const size_t count = std::min<size_t>(bytes.size(), size_t{1} << 30);
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    previous = kind == ChecksumKind::crc32 ? crc32_gzip_refl(previous, data, count)
                                           : ~crc32_iscsi(data, static_cast<int>(count), ~previous);
    bytes = bytes.subspan(count);
  }
  return previous;
}

uint32_t checksum(ChecksumKind kind, std::string_view bytes, uint32_t previous) {
  return checksum(kind, std::as_bytes(std::span(bytes)), previous);
}

uint32_t join_checksums(ChecksumKind kind, uint32_t first, uint32_t second, int64_t second_bytes) {
  if (first == 0) return second;
  return multiply_modulo(kind, first, zeros_factor(kind, second_bytes)) ^ second;
}

void PartialChecksum::add(int64_t offset_bytes, std::span<const std::byte> bytes) {
  if (kind_ == ChecksumKind::none) return;
  if (offset_bytes < end_bytes_) {
    PartialChecksum part(kind_);
    part.add(offset_bytes, bytes);
    merge(part);
    return;
  }
  advance_to(offset_bytes);
  remainder_ = ~checksum(kind_, bytes, ~remainder_);
  end_bytes_ += std::ssize(bytes);
  coverage_ += hash_offset(end_bytes_) - hash_offset(offset_bytes);
}

void PartialChecksum::merge(const PartialChecksum& other) {
  PartialChecksum aligned = other;
  aligned.advance_to(std::max(end_bytes_, other.end_bytes_));
  advance_to(aligned.end_bytes_);
  remainder_ ^= aligned.remainder_;
  coverage_ += other.coverage_;
}

bool PartialChecksum::covers(int64_t size_bytes) const {
  return coverage_ == hash_offset(size_bytes) - hash_offset(0);
}

uint32_t PartialChecksum::value() const {
  if (kind_ == ChecksumKind::none) return 0;
  return ~(remainder_ ^ multiply_modulo(kind_, ~uint32_t{0}, zeros_factor(kind_, end_bytes_)));
}

void PartialChecksum::advance_to(int64_t end_bytes) {
  const int64_t gap_bytes = end_bytes - end_bytes_;
  end_bytes_ = end_bytes;
  if (gap_bytes == 0 || remainder_ == 0) return;
  if (gap_bytes != last_gap_bytes_) {
    last_gap_bytes_ = gap_bytes;
    last_gap_factor_ = zeros_factor(kind_, gap_bytes);
  }
  remainder_ = multiply_modulo(kind_, remainder_, last_gap_factor_);
}

}  // namespace regraft
