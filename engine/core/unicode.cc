#include "engine/core/unicode.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <boost/endian/conversion.hpp>
#include <boost/locale/encoding_utf.hpp>

#include "engine/core/errors.h"
#include "engine/core/text.h"

namespace regraft {
namespace {

using enum boost::endian::order;

// Converts `bytes` to UTF-8 if they are in this encoding. As in YAML 1.2, section 5.2, they are if
// the first character is a byte order mark or ASCII.
template <class Unit, boost::endian::order kOrder>
bool convert_from(std::string& bytes) {
  const auto unit = [&](size_t index) {
    const auto* data = reinterpret_cast<const uint8_t*>(&bytes[index * sizeof(Unit)]);
    return boost::endian::endian_load<Unit, sizeof(Unit), kOrder>(data);
  };
  const Unit first = bytes.size() < sizeof(Unit) ? 0 : unit(0);
  if (first != 0xfeff && (first == 0 || first >= 0x80)) return false;

  if (bytes.size() % sizeof(Unit) != 0) throw boost::locale::conv::conversion_error();
  std::basic_string<Unit> units(bytes.size() / sizeof(Unit), 0);
  for (size_t i = 0; i < units.size(); ++i) units[i] = unit(i);
  bytes = boost::locale::conv::utf_to_utf<char>(units, boost::locale::conv::stop);
  return true;
}

}  // namespace

std::optional<char32_t> take_character(std::string_view& text) {
  utf8proc_int32_t character = 0;
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  const auto length = utf8proc_iterate(bytes, std::ssize(text), &character);
  text.remove_prefix(length > 0 ? length : 1);
  return length > 0 ? std::optional<char32_t>(character) : std::nullopt;
}

void append_utf8(std::string& text, char32_t character) {
  std::array<uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<int32_t>(character), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), length);
}

bool is_invisible(char32_t c) {
  return c < 0x20 || (c >= 0x7f && c <= 0x9f) || c == 0x61c || c == 0x200b || c == 0x200e ||
         c == 0x200f || (c >= 0x2028 && c <= 0x202e) || (c >= 0x2060 && c <= 0x2069) ||
         c == 0xfeff || c == 0xfffe || c == 0xffff;
}

size_t text_width(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    width += utf8proc_charwidth(static_cast<int32_t>(take_character(text).value_or('?')));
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

std::string decode_text(std::string bytes, const std::string& path) {
  const std::string help = "save it as UTF-8";
  try {
    // UTF-32 comes first, since its first bytes can also be read as UTF-16.
    convert_from<char32_t, little>(bytes) || convert_from<char32_t, big>(bytes) ||
        convert_from<char16_t, little>(bytes) || convert_from<char16_t, big>(bytes);
  } catch (const boost::locale::conv::conversion_error&) {
    throw BadInput(path + " is not a text file", help);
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
