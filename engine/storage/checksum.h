#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace regraft {

// CRC-32 is zip's, CRC-32C TensorFlow's.
enum class ChecksumKind : uint8_t { none, crc32, crc32c };

// Continues from `previous`, the checksum of the bytes before.
uint32_t checksum(ChecksumKind kind, std::span<const std::byte> bytes, uint32_t previous = 0);
uint32_t checksum(ChecksumKind kind, std::string_view bytes, uint32_t previous = 0);
// The checksum of one run of bytes followed by another, from the checksum of each.
uint32_t join_checksums(ChecksumKind kind, uint32_t first, uint32_t second, int64_t second_bytes);

// The checksum of a whole whose parts come in any order.
class PartialChecksum {
 public:
  explicit PartialChecksum(ChecksumKind kind = ChecksumKind::none) : kind_(kind) {}

  // Quickest in ascending order, at an even pitch.
  void add(int64_t offset_bytes, std::span<const std::byte> bytes);
  void merge(const PartialChecksum& other);
  // Whether the parts held each byte of the whole just once.
  bool covers(int64_t size_bytes) const;
  // Of the bytes up to the last part's end.
  uint32_t value() const;

 private:
  void advance_to(int64_t end_bytes);

  ChecksumKind kind_;
  uint32_t remainder_ = 0;  // Of the parts with zeros between them, without the CRC's inversions.
  int64_t end_bytes_ = 0;
  uint64_t cover_ = 0;  // The sum of hash(end) - hash(start), which telescopes if the parts tile.
  int64_t last_gap_bytes_ = 0;
  uint32_t last_gap_factor_ = 0;
};

}  // namespace regraft
