
#include <algorithm>

#include "engine/core/text.h"
#include "rules/parse/rule.h"

namespace regraft {
namespace {

std::string sized(std::string_view text) {
  return std::to_string(text.size()) + ":" + std::string(text);
}

// A rename table's keys are patterns, and their order matters.
std::string canonical(const Yaml& node, bool is_rename_table = false) {
  if (node.kind == Yaml::Kind::null) return "~";
  if (node.kind == Yaml::Kind::scalar) {
    const Json value = to_json(node);
    return value.is_boolean() ? dump_json(value) : sized(node.text);
  }
  std::vector<std::string> parts;
  for (size_t i = 0; i < node.items.size(); ++i) {
    const std::string key = node.keys.empty() ? "" : node.keys[i].text;
    parts.push_back(sized(is_rename_table ? key : with_dashes(key)) +
                    canonical(node.items[i], key == "rename"));
  }
  if (node.kind == Yaml::Kind::map && !is_rename_table) std::ranges::sort(parts);
  std::string text = node.kind == Yaml::Kind::map ? "{" : "[";
  for (const std::string& part : parts) text += part;
  return text + ";";
}

}  // namespace

std::string fingerprint(const Yaml& document, const Recipe& recipe) {
  if (recipe.is_library_set) return hash_text("library " + recipe.name);
  Yaml meaning{.kind = Yaml::Kind::map};
  for (size_t i = 0; i < document.keys.size(); ++i) {
    const std::string& key = document.keys[i].text;
    if (key == "description" || key == "checks" || key == "replaces") continue;
    meaning.keys.push_back(document.keys[i]);
    meaning.items.push_back(document.items[i]);
  }
  std::string text = canonical(meaning);
  for (const Rule& rule : recipe.rules) {
    if (rule.used) text += rule.used->hash;
  }
  return hash_text(text);
}

}  // namespace regraft
