#pragma once

#include "rules/compile/compilation.h"
#include "rules/compile/draft.h"
#include "rules/compile/result.h"

namespace regraft {

// Chooses the output's side files, and edits its config.json. `keys` are the recipe's `output`.
void arrange_side_files(Compilation& compilation, Draft& draft, const Loaded& source,
                        const Loaded* target, const Result& result, const Args& keys,
                        const Path& recipe_folder);

}  // namespace regraft
