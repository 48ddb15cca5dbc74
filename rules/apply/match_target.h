#pragma once

#include "rules/apply/migrated_weights.h"

namespace regraft {

// Holds the working set against the target, under the recipe's `missing` and `unexpected`, and
// moves it into the result in the output's order.
void match_target(Workspace& workspace, const Args& policies, const std::vector<Input>& inputs,
                  MigratedWeights& result);

}  // namespace regraft
