#pragma once

#include "rules/apply/migrated_weights.h"
#include "rules/output/builder.h"

namespace regraft {

// Adds the result's tensors to the tree, as a map of the same class as `old`, with its `_metadata`
// following the renames. `label` goes before names in diagnostics.
ValueId add_state_dict(OutputBuilder& builder, const MigratedWeights& result, ValueId old,
                       const std::string& label = {});

}  // namespace regraft
