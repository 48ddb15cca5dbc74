#include <bit>
#include <charconv>

#include "engine/core/text.h"
#include "engine/core/unicode.h"
#include "engine/formats/bytes.h"
#include "engine/formats/pickle/values.h"

namespace regraft {
namespace {

// From two's complement, little-endian.
Value integer_value(std::string bytes) {
  const auto sign_of = [](char byte) { return (byte & 0x80) != 0 ? '\xff' : '\0'; };
  while (bytes.size() > 1 && bytes.back() == sign_of(bytes[bytes.size() - 2])) bytes.pop_back();
  if (bytes.size() > 8) return value::BigInt{std::move(bytes)};
  bytes.resize(8, bytes.empty() ? '\0' : sign_of(bytes.back()));
  return static_cast<int64_t>(little_endian(bytes));
}

std::optional<Value> decimal_value(std::string_view text) {
  constexpr size_t kMaxDigits = 4300;  // Python's own limit.
  if (text == "00" || text == "01") return text == "01";
  if (text.ends_with('L')) text.remove_suffix(1);
  const bool negative = text.starts_with('-');
  if (negative) text.remove_prefix(1);
  if (text.empty() || text.size() > kMaxDigits) return std::nullopt;
  std::string bytes(text.size() / 2 + 2, '\0');
  for (const char digit : text) {
    if (!is_digit(digit)) return std::nullopt;
    int carry = negative ? '0' - digit : digit - '0';
    for (char& byte : bytes) {
      carry += static_cast<uint8_t>(byte) * 10;
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
  }
  return integer_value(std::move(bytes));
}

std::optional<Value> float_value(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

std::optional<char32_t> take_hex(std::string_view& text, size_t digits) {
  uint32_t number = 0;
  if (text.size() < digits ||
      std::from_chars(text.begin(), text.begin() + digits, number, 16).ptr !=
          text.begin() + digits) {
    return std::nullopt;
  }
  text.remove_prefix(digits);
  return number;
}

// Python 2's repr() of a string.
std::optional<Value> quoted_value(std::string_view text) {
  std::optional<std::string> bytes = unquoted(text);
  if (!bytes) return std::nullopt;
  return value::Bytes{std::move(*bytes), value::Bytes::Kind::python2_string};
}

// Python's raw-unicode-escape: Latin-1, with \u and \U.
std::optional<Value> escaped_text_value(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const size_t digits = text.starts_with("\\u") ? 4 : text.starts_with("\\U") ? 8 : 0;
    std::optional<char32_t> character = static_cast<uint8_t>(text[0]);
    text.remove_prefix(digits > 0 ? 2 : 1);
    if (digits > 0) character = take_hex(text, digits);
    if (!character || *character > 0x10ffff) return std::nullopt;
    append_utf8(decoded, *character);
  }
  return decoded;
}

}  // namespace

std::optional<Value> literal_value(Instruction& instruction) {
  using enum Opcode;
  using Sequence = value::Sequence;
  std::string& bytes = instruction.bytes;
  switch (instruction.opcode) {
    case none:
      return value::None{};
    case newtrue:
    case newfalse:
      return instruction.opcode == newtrue;
    case binint1:
    case binint2:
      return static_cast<int64_t>(instruction.number);
    case binint:
      return int64_t{static_cast<int32_t>(instruction.number)};
    case long1:
    case long4:
      return integer_value(std::move(bytes));
    case text_int:
    case text_long:
      return decimal_value(bytes);
    case binfloat:
      return std::bit_cast<double>(__builtin_bswap64(instruction.number));
    case text_float:
      return float_value(bytes);
    case short_binunicode:
    case binunicode:
    case binunicode8:
      return std::move(bytes);
    case text_unicode:
      return escaped_text_value(bytes);
    case short_binstring:
    case binstring:
      return value::Bytes{std::move(bytes), value::Bytes::Kind::python2_string};
    case text_string:
      return quoted_value(bytes);
    case short_binbytes:
    case binbytes:
    case binbytes8:
      return value::Bytes{std::move(bytes)};
    case bytearray8:
      return value::Bytes{std::move(bytes), value::Bytes::Kind::bytearray};
    case empty_tuple:
      return Sequence{.kind = Sequence::Kind::tuple};
    case empty_list:
      return Sequence{.kind = Sequence::Kind::list};
    case empty_set:
      return Sequence{.kind = Sequence::Kind::set};
    case empty_dict:
      return value::Dict{};
    case global:
    case inst:
      return value::Global{bytes.substr(0, bytes.find('\n')), bytes.substr(bytes.find('\n') + 1)};
    default:
      return std::nullopt;
  }
}

}  // namespace regraft
