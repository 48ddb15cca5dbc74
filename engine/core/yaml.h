#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/diagnostic.h"
#include "engine/core/json.h"

namespace regraft {

// A YAML document with its aliases and `<<` resolved, and every node's place in the file.
struct Yaml {
  enum class Kind : uint8_t { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string text;         // Of a scalar or a null, with quotes and escapes resolved.
  bool quoted = false;      // A quoted or block scalar is a string, whatever it looks like.
  Span span;                // A scalar's covers its quotes.
  std::vector<Yaml> keys;   // Of a map: scalars or nulls, each once.
  std::vector<Yaml> items;  // Of a list, or a map's values.

  const Yaml* find(std::string_view key) const;
};

// Throws BadInput with the given code, the place in the file, and help for common mistakes.
Yaml parse_yaml(const std::shared_ptr<const TextFile>& file, Code code);

// Plain scalars are typed as in YAML 1.2: `1e-3` is a number, `True` a boolean, `no` a string.
Json to_json(const Yaml& node);

// Writes a string so that YAML 1.1 and 1.2 both read it back unchanged, unquoted if that is safe.
std::string yaml_string(std::string_view text);

}  // namespace regraft
