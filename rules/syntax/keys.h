#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/yaml.h"

namespace regraft {

enum class Kind : uint8_t {
  // Plain data, which may hold `${expression}`.
  any,
  yes,  // `true` alone.
  boolean,
  integer,
  number,
  text,
  texts,     // A list, or one.
  integers,  // A list, or one.
  numbers,   // A list, or one.
  shape,     // A list of integers.
  axis_order,
  dtype,
  byte_size,
  choice,
  table,
  text_table,
  integer_table,
  initializer,
  // Each of these has its own parser.
  name,
  names,
  name_table,
  formula,
  patterns,
  paths,
  // Left to the parser of the enclosing part.
  structure,
};

// One key of the recipe language. Parsing, "did you mean" and the JSON Schema all come from these.
struct Key {
  std::string_view name;
  Kind kind = Kind::any;
  std::string_view fallback;  // As JSON, or kRequired, or kUnset.
  std::string_view help;
  std::vector<std::string> choices{};  // Words that are accepted, beside values of the kind.
};
using Keys = std::vector<Key>;

inline constexpr std::string_view kUnset;
inline constexpr std::string_view kRequired = "required";

// `_` is accepted for `-`.
std::string with_dashes(std::string_view key);
const Key* find_key(const Keys& keys, std::string_view name);

// Returns the normal form, such as a list for a single text. Rejects a value of the wrong kind.
Json normalize(const Key& key, Json value);

// The `name` of each row of a table, as "did you mean" needs them.
template <class Rows>
std::vector<std::string> row_names(const Rows& rows) {
  std::vector<std::string> names;
  for (const auto& row : rows) names.emplace_back(row.name);
  return names;
}

}  // namespace regraft
