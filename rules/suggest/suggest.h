#pragma once

#include <cstdint>
#include <string>

#include "engine/compare/compare.h"

namespace regraft::suggest {

struct Suggestion {
  std::string text;  // The recipe from `rules:` on.
  int64_t rules = 0;
  // Counts of the target's tensors.
  int64_t placed = 0;
  int64_t guessed = 0;  // These are also counted as placed.
  int64_t unplaced = 0;
};

// Drafts the rules that turn the source into the target. Comments mark each guess, and what it
// could not place. It reads a few elements of each tensor, if both sides have values.
Suggestion suggest_rules(WeightsView source, WeightsView target);

}  // namespace regraft::suggest
