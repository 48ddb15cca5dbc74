#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "engine/compare/compare.h"
#include "rules/suggest/pairing.h"

namespace regraft::suggest {

struct Suggestion {
  std::string text;  // The recipe from `rules:` on.
  int64_t rules = 0;
  // Counts of the target's tensors.
  int64_t placed = 0;
  int64_t guessed = 0;  // These are also counted as placed.
  int64_t unplaced = 0;
};

// What is known from running the models.
struct Hints {
  PairBy pair_by = PairBy::values;
  std::set<std::string> proven{};  // Target tensors that are not to be marked as guesses.
  bool must_run = false;           // Target tensors with no source get a value.
};

// Drafts the rules that turn the source into the target. Comments mark each guess, and what it
// could not place. It reads a few elements of each tensor, if both sides have values.
Suggestion suggest_rules(WeightsView source, WeightsView target, const Hints& hints = {});

}  // namespace regraft::suggest
