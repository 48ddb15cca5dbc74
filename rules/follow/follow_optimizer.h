#pragma once

#include <string>
#include <vector>

#include "rules/follow/optimizer.h"
#include "rules/output/builder.h"

namespace regraft {

using ParameterNames = std::vector<std::vector<std::string>>;  // By group.

// Rewrites the optimizer's node in place, so that it fits the result's parameters, and returns
// those that it then holds: none after an error.
ParameterNames follow_optimizer(OutputBuilder& builder, const Optimizer& optimizer,
                                const std::string& path, const Grouping& grouping,
                                const MigratedWeights& result, bool source_has_order,
                                Diagnostics& diagnostics);

}  // namespace regraft
