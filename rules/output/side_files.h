#pragma once

#include "rules/apply/migrated_weights.h"
#include "rules/output/builder.h"
#include "rules/sources/compilation.h"

namespace regraft {

// Chooses the output's side files, and edits its config.json. `keys` are the recipe's `output`.
void arrange_side_files(Compilation& compilation, OutputBuilder& builder,
                        const LoadedCheckpoint& source, const LoadedCheckpoint* target,
                        const MigratedWeights& result, const Args& keys, const Path& recipe_folder);

}  // namespace regraft
