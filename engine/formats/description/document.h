#pragma once

#include <span>
#include <string>
#include <string_view>

#include "engine/core/json.h"
#include "engine/core/yaml.h"

namespace regraft {

// Reads YAML, or JSON as Python writes it. Throws BadInput.
Yaml parse_document(const std::shared_ptr<const TextFile>& file);

// Writes a description's top-level map, with a tensor a line and short values on one.
std::string print_document(const Json& document, bool as_json);
std::string print_line(const Json& value, bool as_json = false);

// These throw BadInput, pointing at the node.
[[noreturn]] void fail_at(const Yaml& node, std::string message, std::string help = {});
// `what` names the node in the message.
const Yaml& expect_kind(const Yaml& node, Yaml::Kind kind, std::string_view what);
const Yaml& expect_kind(Yaml&& node, Yaml::Kind kind, std::string_view what) = delete;
const std::string& expect_text(const Yaml& node, std::string_view what);
bool expect_flag(const Yaml& node, std::string_view what);
void expect_keys(const Yaml& map, std::span<const std::string_view> known, std::string_view what);

}  // namespace regraft
