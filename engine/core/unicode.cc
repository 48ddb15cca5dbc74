#include "engine/core/unicode.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "engine/core/errors.h"
#include "engine/core/text.h"

namespace regraft {
namespace {

bool is_scalar_value(char32_t c) { return c <= 0x10ffff && (c < 0xd800 || c > 0xdfff); }

struct WideEncoding {
  std::string_view mark;
  bool big_endian;
};

// A mark is one unit long. UTF-32's starts with UTF-16's, so it comes first.
constexpr std::array<WideEncoding, 4> kWideEncodings = {{{{"\xff\xfe\0\0", 4}, false},
                                                         {{"\0\0\xfe\xff", 4}, true},
                                                         {"\xff\xfe", false},
                                                         {"\xfe\xff", true}}};

char32_t unit_at(std::string_view bytes, size_t offset, const WideEncoding& encoding) {
  const size_t width = encoding.mark.size();
  char32_t unit = 0;
  for (size_t i = 0; i < width; ++i) {
    const size_t byte = encoding.big_endian ? i : width - 1 - i;
    unit = unit << 8 | static_cast<uint8_t>(bytes[offset + byte]);
  }
  return unit;
}

std::optional<std::string> from_wide(std::string_view bytes, const WideEncoding& encoding) {
  const size_t width = encoding.mark.size();
  if (bytes.size() % width != 0) return std::nullopt;
  std::string text;
  for (size_t offset = 0; offset < bytes.size(); offset += width) {
    char32_t character = unit_at(bytes, offset, encoding);
    if (width == 2 && (character & 0xfc00) == 0xd800 && offset + width < bytes.size()) {
      offset += width;
      const char32_t low = unit_at(bytes, offset, encoding);
      if ((low & 0xfc00) != 0xdc00) return std::nullopt;
      character = 0x10000 + ((character & 0x3ff) << 10 | (low & 0x3ff));
    }
    if (!is_scalar_value(character)) return std::nullopt;
    append_utf8(text, character);
  }
  return text;
}

// By its mark or, without one, by a first character in ASCII.
const WideEncoding* wide_encoding_of(std::string_view bytes) {
  for (const WideEncoding& encoding : kWideEncodings) {
    if (bytes.size() < encoding.mark.size()) continue;
    const char32_t first = unit_at(bytes, 0, encoding);
    if (first == 0xfeff || (first > 0 && first < 0x80)) return &encoding;
  }
  return nullptr;
}

}  // namespace

std::optional<char32_t> take_character(std::string_view& text) {
  const std::string_view start = text;
  const auto lead = static_cast<uint8_t>(start[0]);
  text.remove_prefix(1);
  if (lead < 0x80) return lead;

  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > start.size()) return std::nullopt;
  char32_t character = lead & (0x7fU >> length);
  for (const char byte : start.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return std::nullopt;
    character = character << 6 | (byte & 0x3f);
  }
  constexpr std::array<char32_t, 5> kLeast = {0, 0, 0x80, 0x800, 0x10000};
  if (character < kLeast[length] || !is_scalar_value(character)) return std::nullopt;
  text.remove_prefix(length - 1);
  return character;
}

void append_utf8(std::string& text, char32_t character) {
  if (character < 0x80) {
    text += static_cast<char>(character);
    return;
  }
  const int more = 1 + (character >= 0x800 ? 1 : 0) + (character >= 0x10000 ? 1 : 0);
  text += static_cast<char>(0xff80U >> more | character >> 6 * more);
  for (int i = more; i-- > 0;) text += static_cast<char>(0x80 | (character >> 6 * i & 0x3f));
}

bool is_invisible(char32_t c) {
  return c < 0x20 || (c >= 0x7f && c <= 0x9f) || c == 0x61c || c == 0x200b || c == 0x200e ||
         c == 0x200f || (c >= 0x2028 && c <= 0x202e) || (c >= 0x2060 && c <= 0x2069) ||
         c == 0xfeff || c == 0xfffe || c == 0xffff;
}

size_t text_width(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    const char32_t c = take_character(text).value_or('?');
    if (c >= 0x300 && c <= 0x36f) continue;  // Combining marks.
    const bool wide = (c >= 0x2e80 && c <= 0xd7a3) || (c >= 0xff01 && c <= 0xff60) || c >= 0x1f300;
    width += wide ? 2 : 1;
  }
  return width;
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    if (!take_character(text)) return false;
  }
  return true;
}

std::string printable(std::string_view text) {
  std::string shown;
  shown.reserve(text.size());
  while (!text.empty()) {
    const auto lead = static_cast<uint8_t>(text[0]);
    const std::optional<char32_t> character = take_character(text);
    if (character && !is_invisible(*character)) {
      append_utf8(shown, *character);
    } else if (const size_t i = std::string_view("\n\r\t").find(static_cast<char>(lead)); i < 3) {
      shown += {'\\', "nrt"[i]};
    } else if (character && *character >= 0x80) {
      shown += fmt::format("\\u{:04x}", static_cast<uint32_t>(*character));
    } else {
      shown += fmt::format("\\x{:02x}", lead);
    }
  }
  return shown;
}

std::string json_string(std::string_view text) {
  constexpr std::string_view kEscaped = "\"\\\n\r\t\b\f";
  std::string quoted = "\"";
  quoted.reserve(text.size() + 2);
  while (!text.empty()) {
    const char lead = text[0];
    const uint32_t c = take_character(text).value_or(0xfffd);
    if (c >= 0x20 && c < 0x7f && c != '"' && c != '\\') {
      quoted += lead;
    } else if (const size_t i = kEscaped.find(lead); i != std::string_view::npos) {
      quoted += {'\\', "\"\\nrtbf"[i]};
    } else if (c < 0x10000) {
      quoted += fmt::format("\\u{:04x}", c);
    } else {
      quoted += fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (c >> 10), 0xdc00 + (c & 0x3ff));
    }
  }
  return quoted + '"';
}

std::string decode_text(std::string bytes, const std::string& path) {
  const std::string help = "save it as UTF-8";
  if (const WideEncoding* encoding = wide_encoding_of(bytes)) {
    std::optional<std::string> text = from_wide(bytes, *encoding);
    if (!text) throw BadInput(path + " is not a text file", help);
    bytes = std::move(*text);
  }
  if (bytes.find('\0') != std::string::npos) throw BadInput(path + " is not a text file", help);

  std::string_view rest = bytes;
  while (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
  std::string text;
  text.reserve(rest.size());
  while (!rest.empty()) {
    const std::optional<char32_t> character = take_character(rest);
    if (!character) {
      const auto line = std::ranges::count(text, '\n') + 1;
      throw BadInput(fmt::format("{} is not UTF-8 text, at line {}", path, line), help);
    }
    if (*character == '\r' && rest.starts_with('\n')) continue;
    append_utf8(text, *character == '\r' ? '\n' : *character);
  }
  return text;
}

}  // namespace regraft
