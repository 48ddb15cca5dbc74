#include "rules/suggest/recipe_builder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "engine/core/yaml.h"
#include "engine/report/fold.h"

namespace regraft::suggest {
namespace {

// Indexed by Uncertainty.
constexpr std::array kUncertaintyTexts = {
    "paired by name and order, which shapes cannot confirm",
    "the models differ in depth, and other layers would fit as well",
    "another order of axes would fit as well, as with any square matrix",
    "the parts could be in another order, or interleaved",
    "stacked along a new first axis, by number",
    "the elements may need reordering as well as reshaping",
    "under rotary embeddings, the rows of each head may need another order",
    "after kernels with other axes, a flattened input may need another order",
    "the values differ, so more has changed than name and layout",
};

std::string comment_text(std::string_view comment, const std::vector<std::string>& names) {
  std::vector<NamePair> pairs;
  pairs.reserve(names.size());
  for (const std::string& name : names) pairs.push_back({.left = name_pattern(name)});
  std::string text = fmt::format("  # {}\n", comment);
  for (const NamePair& pair : fold_pairs(std::move(pairs), Folding::numbers_and_words)) {
    text += fmt::format("  #   {}\n", pair.left);
  }
  return text;
}

}  // namespace

void RecipeBuilder::add_rule(std::string rule, const std::vector<const Pairing*>& touched) {
  for (const Pairing* pairing : touched) touching_[pairing].push_back(entries_.size());
  entries_.push_back("  - " + std::move(rule) + '\n');
  ++rule_count_;
}

void RecipeBuilder::add_comment(std::string_view comment, const std::vector<std::string>& names) {
  entries_.push_back(comment_text(comment, names));
}

void RecipeBuilder::add_disabled_rule(const std::string& rule) {
  entries_.push_back("  # - " + rule + '\n');
}

std::string RecipeBuilder::text(const std::vector<Pairing>& pairings) const {
  std::vector<std::map<Uncertainty, std::vector<std::string>>> guesses(entries_.size() + 1);
  for (const Pairing& pairing : pairings) {
    const auto rules = touching_.find(&pairing);
    for (const Uncertainty uncertainty : pairing.uncertainties) {
      size_t place = entries_.size();
      // A guess about layers affects all their rules, so it is noted above the first.
      if (rules != touching_.end()) {
        place = uncertainty == Uncertainty::layers ? rules->second.front() : rules->second.back();
      }
      for (std::string& name : stored_names(pairing.targets)) {
        guesses[place][uncertainty].push_back(std::move(name));
      }
    }
  }
  std::string text;
  for (size_t i = 0; i < guesses.size(); ++i) {
    for (auto guess = guesses[i].begin(); guess != guesses[i].end(); ++guess) {
      const auto next = std::next(guess);
      const bool shares_names = next != guesses[i].end() && next->second == guess->second;
      text += comment_text(
          fmt::format("GUESS: {}", kUncertaintyTexts[static_cast<size_t>(guess->first)]),
          shares_names ? std::vector<std::string>() : guess->second);
    }
    if (i < entries_.size()) text += entries_[i];
  }
  return text;
}

std::string yaml_list(const std::vector<std::string>& items) {
  std::vector<std::string> scalars;
  scalars.reserve(items.size());
  for (const std::string& item : items) scalars.push_back(yaml_string(item));
  return fmt::format("[{}]", fmt::join(scalars, ", "));
}

std::string yaml_patterns(const std::vector<std::string>& patterns) {
  return patterns.size() == 1 ? yaml_string(patterns[0]) : yaml_list(patterns);
}

std::vector<std::string> stored_names(const std::vector<TensorRecord*>& tensors) {
  std::vector<std::string> names;
  for (const TensorRecord* tensor : tensors) {
    for (const Weight* weight : tensor->weights) names.push_back(weight->name);
  }
  return names;
}

}  // namespace regraft::suggest
