#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace regraft {

// Plain data: configs, params, the values of expressions. Objects keep their order, and so find a
// key in linear time: use another container for one with a key for each tensor.
using Json = nlohmann::ordered_json;

// Reads as Python does, NaN and Infinity included. Throws BadInput, naming `path` and the line.
Json parse_json(std::string_view text, const std::string& path);
// Writes as Python does. A negative indent gives one line.
std::string dump_json(const Json& value, int indent = -1);

}  // namespace regraft
