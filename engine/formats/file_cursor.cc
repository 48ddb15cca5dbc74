#include "engine/formats/file_cursor.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/limits.h"
#include "engine/formats/bytes.h"

namespace regraft {

void FileCursor::fail(std::string_view what) const {
  fail_damaged(file_.path(), fmt::format("its {} {}", format_, what));
}

void FileCursor::require(uint64_t size_bytes) const {
  if (size_bytes <= static_cast<uint64_t>(end_bytes_ - offset_bytes_)) return;
  if (depth_ == 0) fail_cut_off(file_.path(), fmt::format("its {} ends too soon", format_));
  fail("has a field that is longer than what holds it");
}

uint8_t FileCursor::byte() {
  constexpr int64_t kBufferBytes = 16 << 10;
  require(1);
  if (offset_bytes_ - buffer_offset_bytes_ >= std::ssize(buffer_)) {
    buffer_offset_bytes_ = offset_bytes_;
    buffer_ = file_.read_string(offset_bytes_,
                                std::min(kBufferBytes, file_.size_bytes() - offset_bytes_));
  }
  return buffer_[offset_bytes_++ - buffer_offset_bytes_];
}

std::string FileCursor::take(uint64_t size_bytes) {
  require(size_bytes);
  if (size_bytes > kMaxTextBytes) fail_past_limit(file_.path(), kMaxTextBytes, "bytes in a text");
  std::string bytes(size_bytes, '\0');
  for (char& each : bytes) each = static_cast<char>(byte());
  return bytes;
}

void FileCursor::skip(uint64_t size_bytes) {
  require(size_bytes);
  offset_bytes_ += static_cast<int64_t>(size_bytes);
}

uint64_t FileCursor::big_endian(int size_bytes) {
  uint64_t number = 0;
  for (int i = 0; i < size_bytes; ++i) number = number << 8 | byte();
  return number;
}

uint64_t FileCursor::varint() {
  uint64_t number = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint8_t next = byte();
    number |= uint64_t{next & 0x7fU} << shift;
    if (next < 0x80) return number;
  }
  fail("has a number of more than 64 bits");
}

void FileCursor::within(uint64_t size_bytes, const std::function<void()>& body) {
  require(size_bytes);
  if (++depth_ > kMaxNesting) fail_past_limit(file_.path(), kMaxNesting, "levels of nesting");
  const int64_t outer = std::exchange(end_bytes_, offset_bytes_ + static_cast<int64_t>(size_bytes));
  body();
  offset_bytes_ = std::exchange(end_bytes_, outer);
  --depth_;
}

}  // namespace regraft
