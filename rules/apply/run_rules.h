#pragma once

#include <string>
#include <vector>

#include "rules/actions/workspace.h"
#include "rules/parse/recipe.h"

namespace regraft {

// Runs a recipe's rules on the workspace. `params` are its own, and `facts` what the recipes that
// it uses see beside theirs.
void run_rules(const Recipe& recipe, const Scope& params, const Scope& facts, Workspace& workspace);

// The codes under the recipe's `allow`.
std::vector<Code> allowed_warnings(const Recipe& recipe, const Scope& params);
// Removes them from the diagnostics at and after `first`.
void remove_warnings(Diagnostics& diagnostics, const std::vector<Code>& allowed, size_t first = 0);

}  // namespace regraft
