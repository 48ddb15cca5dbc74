#pragma once

#include <string>

#include "rules/compile/draft.h"
#include "rules/compile/optimizer.h"

namespace regraft {

// Rewrites the optimizer's node in place, so that it fits the result's parameters.
void follow_optimizer(Draft& draft, const Optimizer& optimizer, const std::string& path,
                      const Grouping& grouping, const Result& result, bool source_has_order,
                      Diagnostics& diagnostics);

}  // namespace regraft
