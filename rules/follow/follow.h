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
  // From now on, the entries go by their new paths.
  void apply(const Moves& moves);
};

// Examines every entry and side file that holds tensors. Those in `follow` move with the weights.
// Unless it is in `carry`, one that the rules made wrong is a `stale-entry`, and one that they may
// have made wrong is `maybe-stale`.
void follow_dependents(Compilation& compilation, OutputBuilder& builder,
                       const LoadedCheckpoint& source, const MigratedWeights& result,
                       const FollowOptions& options);

// For a live model: moves only what it will take. The optimizer that belongs to these weights gets
// the output's names as its `param_names`. Sets `live_optimizer` and `live_ema` of the options.
void follow_live_state(Compilation& compilation, OutputBuilder& builder,
                       const LoadedCheckpoint& source, const MigratedWeights& result,
                       const FollowOptions& options, bool is_last);

}  // namespace regraft
