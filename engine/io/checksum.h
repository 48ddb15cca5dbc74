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

}  // namespace regraft
