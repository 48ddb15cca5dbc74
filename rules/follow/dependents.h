#pragma once

#include <string>
#include <vector>

#include "rules/follow/optimizer.h"
#include "rules/output/builder.h"
#include "rules/sources/compilation.h"

namespace regraft {

// The side file in which transformers' Trainer keeps its optimizer.
inline constexpr const char* kOptimizerFile = "optimizer.pt";

struct FollowItem {
  std::string entry;
  Grouping grouping;
};

// Entries that depend on the weights: optimizers and copies. Those in `follow` are moved with the
// weights, and any other that the rules made wrong is a `stale-entry` unless it is in `carry`.
void follow_dependents(Compilation& compilation, OutputBuilder& builder,
                       const LoadedCheckpoint& source, const MigratedWeights& result,
                       const Transform& transform, const std::vector<FollowItem>& follow,
                       const std::vector<std::string>& carry);

}  // namespace regraft
