#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rules/suggest/names.h"

namespace regraft::suggest {

// How a number of the new name follows from one of the old: number * times / over + plus, or its
// place among `ordered`.
struct NumberRule {
  std::optional<size_t> from{};  // Among the window's numbers. Empty for the constant `offset`.
  int64_t multiplier = 1;
  int64_t divisor = 1;
  int64_t offset = 0;
  std::vector<int64_t> ordered{};

  // Negative if the number is none that the rule was made for.
  int64_t apply(int64_t number) const;
};

// The simplest rule, with `from` left empty, that turns each of `before` into its `after`.
std::optional<NumberRule> fit_numbers(const std::vector<int64_t>& before,
                                      const std::vector<int64_t>& after);

struct RenameRule {
  NameMatcher matcher;
  Name replacement;
  std::vector<NumberRule> numbers;  // One for each of the replacement's.

  // What takes the place of the window, where that matches `name` at `position`.
  Name replacement_for(const Name& name, size_t position) const;
  std::string pattern() const;
  std::string name_template() const;
};

struct Renaming {
  Name current;
  Name wanted;
};

struct FoundRename {
  RenameRule rule;
  std::vector<size_t> touched;  // Indices of the renamings.
};

// A short list of rules that, one after another, give each name its wanted form with no collision.
// Names must differ from each other, on both sides.
std::vector<FoundRename> find_renames(std::vector<Renaming> renamings);

}  // namespace regraft::suggest
