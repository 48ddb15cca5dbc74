#pragma once

#include "rules/output/output.h"

namespace regraft {

// An item of `source.follow`.
struct FollowItem {
  std::string entry;
  std::optional<std::string> of{};  // The entry of the network that it belongs to.
  std::vector<Pattern> groups{};
  bool has_group_for_each = false;
  bool is_sorted = false;
  Span span{};
};

// What is to become of the entries and side files that depend on the weights.
struct FollowOptions {
  Transform transform{};
  const LoadedCheckpoint* target = nullptr;
  std::optional<ModuleVersions> target_versions{};
  std::vector<FollowItem> follow{};
  std::vector<std::string> carry{};
  bool is_loaded_by_name = false;  // Into a live optimizer, whatever its order.

  // Adds the recipe's `source.follow` and `output.carry`.
  void add(const BoundRecipe& recipe);
};

// Examines every entry and side file that holds tensors. Those in `follow` move with the weights.
// Unless it is in `carry`, one that the rules made wrong is a `stale-entry`, and one that they may
// have made wrong is `maybe-stale`.
void follow_dependents(Compilation& compilation, OutputBuilder& builder,
                       const LoadedCheckpoint& source, const MigratedWeights& result,
                       const FollowOptions& options);

// For a live optimizer: moves the one that belongs to these weights. It becomes the rewritten file
// kOptimizerFile, with the output's names as its `param_names`.
void follow_live_optimizer(Compilation& compilation, OutputBuilder& builder,
                           const LoadedCheckpoint& source, const MigratedWeights& result,
                           const FollowOptions& options);

}  // namespace regraft
