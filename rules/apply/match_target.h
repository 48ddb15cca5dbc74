#pragma once

#include "rules/apply/result.h"

namespace regraft {

// Holds the working set against the target, under the recipe's `missing` and `unexpected`, and
// moves it into the result in the output's order.
void settle(Workspace& workspace, const Args& policies, const std::vector<Input>& inputs,
            Result& result);

}  // namespace regraft
