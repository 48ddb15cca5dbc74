#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "rules/suggest/pairing.h"

namespace regraft::suggest {

// Builds the YAML text of a recipe's `rules`.
class RecipeBuilder {
 public:
  // `rule` is one YAML item. A guess is noted above the last rule that touches its pairing.
  void add_rule(std::string rule, const std::vector<const Pairing*>& touched = {});
  // The names are listed below the comment.
  void add_comment(std::string_view comment, const std::vector<std::string>& names = {});
  void add_disabled_rule(const std::string& rule);

  int64_t rule_count() const { return rule_count_; }
  std::string text(const std::vector<Pairing>& pairings) const;

 private:
  std::vector<std::string> entries_;
  std::map<const Pairing*, std::vector<size_t>> touching_;  // Indices of entries.
  int64_t rule_count_ = 0;
};

// A YAML scalar, or a list of them if there are several.
std::string yaml_patterns(const std::vector<std::string>& patterns);
std::string yaml_list(const std::vector<std::string>& items);

// The names as they are in the checkpoint.
std::vector<std::string> stored_names(const std::vector<TensorRecord*>& tensors);

}  // namespace regraft::suggest
