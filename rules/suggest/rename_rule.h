#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rules/suggest/names.h"

namespace regraft::suggest {

// Computes a number of the new name from one of the old: number * multiplier / divisor + offset, or
// its index in `ordered` plus the offset.
struct NumberRule {
  std::optional<size_t> from{};  // An index into the matched numbers. Empty for a constant.
  int64_t multiplier = 1;
  int64_t divisor = 1;
  int64_t offset = 0;
  std::vector<int64_t> ordered{};

  // Negative if the rule does not cover this number.
  int64_t apply(int64_t number) const;
};

// The simplest rule, with `from` left empty, that turns each of `before` into its `after`.
std::optional<NumberRule> fit_numbers(const std::vector<int64_t>& before,
                                      const std::vector<int64_t>& after);

struct RenameRule {
  NameMatcher matcher;
  Name replacement;
  std::vector<NumberRule> numbers;  // One for each of the replacement's.

  // The segments that replace a match in `name` at `position`.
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

// Finds a short list of rules that, run in order, give each name its wanted form with no collision.
// The current names must be distinct, and so must the wanted ones.
std::vector<FoundRename> find_renames(std::vector<Renaming> renamings);

}  // namespace regraft::suggest
