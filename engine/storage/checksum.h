#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace regraft {

// Zip uses CRC-32, and TensorFlow uses CRC-32C.
enum class ChecksumKind : uint8_t { none, crc32, crc32c };

// Continues from `previous`, the checksum of the bytes before.
uint32_t checksum(ChecksumKind kind, std::span<const std::byte> bytes, uint32_t previous = 0);
uint32_t checksum(ChecksumKind kind, std::string_view bytes, uint32_t previous = 0);
// Computes the checksum of two concatenated byte strings from the checksum of each.
uint32_t join_checksums(ChecksumKind kind, uint32_t first, uint32_t second, int64_t second_bytes);

// Accumulates the checksum of a byte string whose parts arrive in any order.
class PartialChecksum {
 public:
  explicit PartialChecksum(ChecksumKind kind = ChecksumKind::none) : kind_(kind) {}

  // This is fastest when the parts come in ascending order, with equal gaps between them.
  void add(int64_t offset_bytes, std::span<const std::byte> bytes);
  void merge(const PartialChecksum& other);
  // Whether the parts covered each of the first `size_bytes` bytes exactly once.
  bool covers(int64_t size_bytes) const;
  // The checksum of the bytes up to the end of the last part.
  uint32_t value() const;

 private:
  void advance_to(int64_t end_bytes);

  ChecksumKind kind_;
  uint32_t remainder_ = 0;  // Gaps count as zeros, and the CRC's inversions are left out.
  int64_t end_bytes_ = 0;
  uint64_t coverage_ = 0;  // The sum of hash(end) - hash(start). Adjacent parts cancel out.
  int64_t last_gap_bytes_ = 0;
  uint32_t last_gap_factor_ = 0;
};

}  // namespace regraft
