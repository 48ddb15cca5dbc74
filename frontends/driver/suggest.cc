#include "frontends/driver/suggest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "engine/core/yaml.h"
#include "frontends/driver/opened_weights.h"

namespace regraft {
namespace {

// Links in the last part are kept: in a Hugging Face cache they lead to nameless blobs.
std::string recipe_path(const Location& path, const Location& recipe_folder) {
  if (path.is_remote()) return yaml_string(path.string());
  const Path real = path.parent_path().real_location().path() / path.filename();
  return yaml_string(real.lexically_proximate(recipe_folder.real_location().path()).string());
}

}  // namespace

suggest::Suggestion suggest_recipe(const Location& source, const Location& target,
                                   const std::optional<std::string>& weights,
                                   const Location& recipe_folder) {
  const auto [from, to] = open_pair(source, target, weights);
  suggest::Suggestion suggestion = suggest::suggest_rules(from.view(), to.view());

  std::vector<std::string> source_keys;
  if (!from.source->checkpoint().has_data) {
    source_keys.push_back("like: " + recipe_path(source, recipe_folder));
  }
  if (weights == from.weights.entry) source_keys.push_back("weights: " + yaml_string(*weights));
  std::string target_value = recipe_path(target, recipe_folder);
  if (weights == to.weights.entry) {
    target_value = fmt::format("{{path: {}, weights: {}}}", target_value, yaml_string(*weights));
  }

  std::string head = "# Drafted by `migrate suggest`. Read its comments before you rely on it.\n";
  head += "version: 1\n";
  if (!source_keys.empty()) head += fmt::format("source: {{{}}}\n", fmt::join(source_keys, ", "));
  suggestion.text.insert(0, fmt::format("{}target: {}\n", head, target_value));
  return suggestion;
}

}  // namespace regraft
