#pragma once

#include "rules/follow/context.h"

namespace regraft {

// A migration as Trainer's optimizer sees it: from the old model's loaded tensors to the new one's,
// each in the order of its code.
struct LoadedView {
  LoadedView(const FollowContext& saved, MigratedWeights loaded);

  LoadedCheckpoint source;
  MigratedWeights result;
  FollowOptions options;
  FollowContext context;
};

// Null if the entry is not Trainer's optimizer, or if that sees the weights as they are. With
// `is_result_live` the result has a live model's names. Rejects with `ambiguous-state`.
std::unique_ptr<LoadedView> loaded_view(const FollowContext& saved, const std::string& path,
                                        bool is_result_live);

}  // namespace regraft
