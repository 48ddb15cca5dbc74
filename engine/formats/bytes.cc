#include "engine/formats/bytes.h"

#include <fmt/format.h>

#include <charconv>

#include "engine/core/errors.h"
#include "engine/core/text.h"

namespace regraft {

void fail_damaged(const Location& path, std::string_view what) {
  throw BadInput(fmt::format("{} is damaged: {}", path.string(), what),
                 "download, copy or save it again");
}

void fail_cut_off(const Location& path, std::string_view what) {
  throw BadInput(fmt::format("{} is cut off: {}", path.string(), what),
                 "its download, copy or save did not finish; fetch it again");
}

void fail_past_limit(const Location& path, int64_t limit, std::string_view things) {
  throw BadInput(fmt::format("{} is past the limit of {} {}", path.string(), limit, things));
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t number = 0;
  for (size_t i = bytes.size(); i-- > 0;) number = number << 8 | static_cast<uint8_t>(bytes[i]);
  return number;
}

void append_little_endian(std::string& out, uint64_t number, int size_bytes) {
  for (int i = 0; i < size_bytes; ++i) out += static_cast<char>(number >> (8 * i));
}

void append_varint(std::string& out, uint64_t number) {
  for (; number >= 0x80; number >>= 7) out += static_cast<char>(number | 0x80);
  out += static_cast<char>(number);
}

std::optional<std::string> unquoted(std::string_view text) {
  const size_t open = text.find_first_of("\"'");
  if (open == std::string_view::npos) return std::nullopt;
  std::string bytes;
  for (std::string_view rest = text.substr(open + 1); !rest.empty();) {
    if (rest[0] == text[open]) return bytes;
    const bool escaped = rest[0] == '\\' && rest.size() > 1;
    if (escaped) rest.remove_prefix(1);
    char byte = rest[0];
    size_t length = 1;
    if (escaped && (is_digit(byte) || byte == 'x')) {
      const std::string_view digits = byte == 'x' ? rest.substr(1, 2) : rest.substr(0, 3);
      unsigned code = 0;
      const auto [end, error] =
          std::from_chars(digits.begin(), digits.end(), code, byte == 'x' ? 16 : 8);
      if (error != std::errc()) return std::nullopt;
      length = end - rest.begin();
      byte = static_cast<char>(code);
    } else if (const size_t at = std::string_view("nrt").find(byte); escaped && at < 3) {
      byte = "\n\r\t"[at];
    }
    bytes += byte;
    rest.remove_prefix(length);
  }
  return std::nullopt;
}

std::string_view ByteReader::take(uint64_t size_bytes) {
  if (size_bytes > rest_.size()) fail();
  const std::string_view taken = rest_.substr(0, size_bytes);
  rest_.remove_prefix(size_bytes);
  return taken;
}

uint64_t ByteReader::varint() {
  uint64_t number = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint64_t byte = fixed(1);
    number |= (byte & 0x7f) << shift;
    if (byte < 0x80) return number;
  }
  fail();
}

int64_t ByteReader::as_size(uint64_t number) const {
  if (number >> 60 != 0) fail();
  return static_cast<int64_t>(number);
}

void ByteReader::fail() const { fail_damaged(path_, fmt::format("{} is malformed", part_)); }

}  // namespace regraft
