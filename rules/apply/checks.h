#pragma once

#include "rules/apply/migrated_weights.h"

namespace regraft {

// Mistakes that keep every shape right.

// `untied`: names that the source ties get different values.
void check_ties(const MigratedWeights& result, Diagnostics& diagnostics);
// `companion`: a weight's rows are reordered, and its bias is not.
void check_bias_order(const MigratedWeights& result, Diagnostics& diagnostics);

// For a target that has no data: `needs-values` in a dry run, and else an error, if any is taken.
void check_target_values(const MigratedWeights& result, const Target& target, bool dry_run,
                         Diagnostics& diagnostics);

// The share of the output's elements that come from its origins.
double copied_share(const MigratedWeights& result);
// `nothing-copied` and `little-copied`.
void check_copied(const MigratedWeights& result, const Args& keys, Diagnostics& diagnostics);

}  // namespace regraft
