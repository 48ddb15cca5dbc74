#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace regraft {

// Plain data: configs, params, the values of expressions. Objects keep their keys in order, so
// looking one up takes linear time. Use another container for a map with a key for each tensor.
using Json = nlohmann::ordered_json;

// Like Python's json.loads, so NaN and Infinity are read. Throws BadInput with `path` and the line.
Json parse_json(std::string_view text, const std::string& path);
// Like Python's json.dumps. A negative indent gives one line.
std::string dump_json(const Json& value, int indent = -1);
// Check this before taking integers from a file: Json casts any float, and a huge one is undefined.
bool holds_float(const Json& value);
// Empty for what is no string.
inline std::string text_or_empty(const Json& value) {
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace regraft
