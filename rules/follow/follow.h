#pragma once

#include "rules/output/output.h"

namespace regraft {

// What a `source.follow` item says of an optimizer.
struct Grouping {
  std::vector<Pattern> groups;
  bool sorted = false;
  Span span;

  // The first group whose pattern matches.
  std::optional<size_t> group_of(const std::string& name) const;
};

struct FollowItem {
  std::string entry;
  Grouping grouping;
};

// What is to become of the entries that depend on the weights: optimizers, and copies like an EMA.
struct FollowOptions {
  Transform transform{};
  std::vector<FollowItem> follow{};
  std::vector<std::string> carry{};

  // Adds the recipe's `source.follow` and `output.carry`.
  void add(const BoundRecipe& recipe);
};

// Moves those in `follow` with the weights. Any other that the rules made wrong is a `stale-entry`,
// unless it is in `carry`.
void follow_dependents(Compilation& compilation, OutputBuilder& builder,
                       const LoadedCheckpoint& source, const MigratedWeights& result,
                       const FollowOptions& options);

// For a live optimizer: moves the one that `follow` names, else the only one. It becomes the torch
// file kOptimizerFile, with the output's names as its `param_names`.
void follow_live_optimizer(Compilation& compilation, OutputBuilder& builder,
                           const LoadedCheckpoint& source, const MigratedWeights& result,
                           const FollowOptions& options);

}  // namespace regraft
