#pragma once

#include "rules/apply/migrated_weights.h"
#include "rules/apply/parameters.h"

namespace regraft {

// Runs the recipe's rules on these tensors, and matches what they leave with its target.
MigratedWeights apply_rules(Compilation& compilation, const OpenedRecipe& recipe,
                            std::vector<SourceTensor> origins, Diagnostics& diagnostics);
// For a source that is absent: every tensor is the target's own.
MigratedWeights initialize_from_target(Compilation& compilation, const OpenedRecipe& recipe);

// Reports mistakes that leave every shape right, such as a bias that stays behind.
void check_weights(Compilation& compilation, const OpenedRecipe& recipe,
                   const MigratedWeights& result, bool is_last);
// The share of the output's elements that come from its origins.
double copied_share(const MigratedWeights& result);
// Fills in the report's tensors, what was dropped, and the copied share.
void summarize_result(const MigratedWeights& result, Report& report);

// The codes under the recipe's `allow`.
std::vector<Code> allowed_warnings(const Args& recipe_keys);
// Removes them from the diagnostics at and after `first`.
void remove_warnings(Diagnostics& diagnostics, const std::vector<Code>& allowed, size_t first = 0);

}  // namespace regraft
