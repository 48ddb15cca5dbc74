#pragma once

#include "rules/compile/assemble.h"

namespace regraft {

// As Job::format, these make the output a live model, alone or with its optimizer. A model has no
// entries or side files, so none can go stale, and the last recipe's `output` has nothing to say.
inline constexpr const char* kLiveModel = "live model";
inline constexpr const char* kLiveModelAndOptimizer = "live model and optimizer";

inline bool is_live(const Job& job) {
  return job.format == kLiveModel || job.format == kLiveModelAndOptimizer;
}

// Moves the optimizer that `source.follow` names, else the only one. It becomes the companion
// kOptimizerFile, with the output's names as its `param_names`.
void follow_live_optimizer(Compilation& compilation, OutputBuilder& builder,
                           const MigratedWeights& result, const Assembly& assembly);

}  // namespace regraft
