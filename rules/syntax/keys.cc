#include "rules/syntax/keys.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "engine/core/dtype.h"
#include "engine/core/text.h"
#include "rules/syntax/initializers.h"
#include "rules/syntax/operand.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

[[noreturn]] void reject_wrong_kind(const Key& key, const Json& value, std::string_view wanted,
                                    std::string help = {}) {
  const std::string words = key.choices.empty() ? "" : ", or " + list_text(key.choices);
  reject(fmt::format("{} must be {}{}, not {}", key.name, wanted, words, quote(value)),
         std::move(help));
}

// Captured digits arrive as text.
Json to_integer(const Key& key, const Json& value) {
  if (value.is_number_unsigned() ? value.get<uint64_t>() <= INT64_MAX : value.is_number_integer()) {
    return value.get<int64_t>();
  }
  if (value.is_string()) {
    if (const std::optional<int64_t> digits = parse_digits(text_of(value))) return *digits;
  }
  reject_wrong_kind(key, value,
                    key.kind == Kind::integer ? "a whole number" : "made of whole numbers",
                    value.is_number_float() ? "in an expression, divide with //" : "");
}

Json to_number(const Key& key, const Json& value) {
  if (!value.is_number() && !value.is_boolean())
    reject_wrong_kind(key, value, key.kind == Kind::number ? "a number" : "made of numbers");
  return Operand(value).number();
}

Json to_text(const Key& key, const Json& value) {
  if (value.is_structured() || value.is_null()) reject_wrong_kind(key, value, "text");
  return text_of(value);
}

Json to_axis(const Key& key, const Json& value) {
  return value == "..." ? value : to_integer(key, value);
}

Json each_item(const Key& key, Json container, Json (*convert)(const Key&, const Json&)) {
  for (Json& item : container) item = convert(key, item);
  return container;
}

Json as_list(Json value) {
  if (value.is_null()) return Json::array();
  return value.is_array() ? std::move(value) : Json::array({std::move(value)});
}

Json to_boolean(const Key& key, const Json& value) {
  if (!value.is_boolean()) {
    constexpr std::array kOldBooleans = {"y", "n", "yes", "no", "on", "off"};
    const bool is_old = std::ranges::count(kOldBooleans, lower_case(text_of(value))) > 0;
    if (key.kind == Kind::yes && !is_old) {
      reject_wrong_kind(key, value, "true",
                        fmt::format("select with `match`, beside `{}: true`", key.name));
    }
    reject_wrong_kind(key, value, "true or false",
                      is_old ? "yes, no, on and off are only words in YAML 1.2" : "");
  }
  if (key.kind == Kind::yes && value == false) {
    reject(fmt::format("{}: false would do nothing", key.name), "switch a rule off with `when`");
  }
  return value;
}

Json to_dtype(const Key& key, const Json& value) {
  const std::optional<DType> dtype = parse_dtype(text_of(value));
  if (!dtype) {
    reject(fmt::format("unknown dtype {}", text_of(value)),
           spelling_help(text_of(value), dtype_names()));
  }
  if (dtype == DType::any_float && std::ranges::count(key.choices, "float") == 0) {
    reject("float stands for any floating dtype, and one is needed here", "write float32");
  }
  return dtype_name(*dtype);
}

Json to_byte_size(const Key& key, const Json& value) {
  const int64_t bytes = parse_size_bytes(text_of(value)).value_or(0);
  if (bytes <= 0) reject_wrong_kind(key, value, "a size such as 500MiB or 5GB");
  return bytes;
}

}  // namespace

std::string with_dashes(std::string_view key) {
  std::string result(key);
  std::ranges::replace(result, '_', '-');
  return result;
}

const Key* find_key(const Keys& keys, std::string_view name) {
  const auto found = std::ranges::find(keys, name, &Key::name);
  return found == keys.end() ? nullptr : &*found;
}

Json normalize(const Key& key, Json value) {
  for (const std::string& choice : key.choices) {
    if (value.is_string() && with_dashes(lower_case(text_of(value))) == with_dashes(choice)) {
      return choice;
    }
  }
  switch (key.kind) {
    case Kind::yes:
    case Kind::boolean:
      return to_boolean(key, value);
    case Kind::integer:
      return to_integer(key, value);
    case Kind::number:
      return to_number(key, value);
    case Kind::numbers:
      return each_item(key, as_list(std::move(value)), to_number);
    case Kind::text:
      return to_text(key, value);
    case Kind::texts:
      return each_item(key, as_list(std::move(value)), to_text);
    case Kind::integers:
      return each_item(key, as_list(std::move(value)), to_integer);
    case Kind::shape:
      if (!value.is_array()) reject_wrong_kind(key, value, "a list of sizes");
      return each_item(key, std::move(value), to_integer);
    case Kind::axis_order:
      if (value == true) return value;
      if (!value.is_array()) reject_wrong_kind(key, value, "true or a list of axes");
      return each_item(key, std::move(value), to_axis);
    case Kind::dtype:
      return to_dtype(key, value);
    case Kind::byte_size:
      return to_byte_size(key, value);
    case Kind::choice:
      reject(fmt::format("{} cannot be {}", key.name, text_of(value)),
             spelling_help(text_of(value), key.choices));
    case Kind::table:
    case Kind::text_table:
    case Kind::integer_table:
      if (!value.is_object()) reject_wrong_kind(key, value, "a table, as in {name: value}");
      if (key.kind == Kind::table) return value;
      return each_item(key, std::move(value), key.kind == Kind::text_table ? to_text : to_integer);
    case Kind::initializer:
      return normalize_initializer(value);
    default:
      return value;
  }
}

}  // namespace regraft
