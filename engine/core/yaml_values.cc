#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "engine/core/text.h"
#include "engine/core/unicode.h"
#include "engine/core/yaml.h"

namespace regraft {
namespace {

template <class Number, class... Base>
std::optional<Number> parse_number(std::string_view text, Base... base) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number, base...);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

std::optional<Json> yaml_number(std::string_view text) {
  if (text == ".nan" || text == ".NaN" || text == ".NAN") return Json(std::nan(""));
  if (text.starts_with("0x") || text.starts_with("0o")) {
    const auto number = parse_number<uint64_t>(text.substr(2), text[1] == 'x' ? 16 : 8);
    if (!number) return std::nullopt;
    return *number <= INT64_MAX ? Json(static_cast<int64_t>(*number)) : Json(*number);
  }
  const bool negative = text.starts_with('-');
  const std::string_view digits = text.substr(negative || text.starts_with('+') ? 1 : 0);
  if (digits == ".inf" || digits == ".Inf" || digits == ".INF") {
    return Json(negative ? -HUGE_VAL : HUGE_VAL);
  }
  if (digits.empty() || (!is_digit(digits[0]) && digits[0] != '.')) return std::nullopt;
  if (!negative) text = digits;
  if (const auto number = parse_number<int64_t>(text)) return Json(*number);
  if (const auto number = parse_number<uint64_t>(text)) return Json(*number);
  if (const auto number = parse_number<double>(text)) return Json(*number);
  return std::nullopt;
}

Json plain_scalar(const std::string& text) {
  if (text == "true" || text == "True" || text == "TRUE") return true;
  if (text == "false" || text == "False" || text == "FALSE") return false;
  return yaml_number(text).value_or(text);
}

bool is_safe_unquoted(std::string_view text) {
  const auto is_letter = [](char c) {
    return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_';
  };
  const auto is_safe = [&](char c) {
    return is_letter(c) || is_digit(c) || c == '.' || c == '/' || c == '-';
  };
  if (text.empty() || !is_letter(text[0]) || !std::ranges::all_of(text, is_safe)) return false;
  constexpr std::string_view kReserved = " y n yes no on off true false null ";
  return kReserved.find(' ' + lower_case(text) + ' ') == std::string_view::npos;
}

}  // namespace

Json to_json(const Yaml& node) {
  switch (node.kind) {
    case Yaml::Kind::null:
      return nullptr;
    case Yaml::Kind::scalar:
      return node.quoted ? Json(node.text) : plain_scalar(node.text);
    case Yaml::Kind::list: {
      Json list = Json::array();
      for (const Yaml& item : node.items) list.push_back(to_json(item));
      return list;
    }
    case Yaml::Kind::map:
      break;
  }
  // The parser has refused repeated keys, so append without searching for each one.
  Json::object_t map;
  map.reserve(node.keys.size());
  for (size_t i = 0; i < node.keys.size(); ++i) {
    map.emplace_back(node.keys[i].text, to_json(node.items[i]));
  }
  return map;
}

std::string yaml_string(std::string_view text) {
  if (is_safe_unquoted(text)) return std::string(text);
  const char quote = printable(text) == text ? '\'' : '"';
  std::string quoted(1, quote);
  while (!text.empty()) {
    const char32_t character = take_character(text).value_or(0xfffd);
    if (is_invisible(character)) {
      quoted += fmt::format("\\u{:04x}", static_cast<uint32_t>(character));
      continue;
    }
    if (quote == '\'' && character == '\'') quoted += '\'';
    if (quote == '"' && (character == '"' || character == '\\')) quoted += '\\';
    append_utf8(quoted, character);
  }
  return quoted + quote;
}

}  // namespace regraft
