#pragma once

#include <optional>
#include <string>

#include "engine/storage/storage.h"
#include "rules/suggest/suggest.h"

namespace regraft {

// A whole recipe, drafted from two checkpoints or descriptions. Its paths are relative to
// `recipe_folder`. Throws FatalError.
suggest::Suggestion suggest_recipe(const Location& source, const Location& target,
                                   const std::optional<std::string>& weights,
                                   const Location& recipe_folder);

}  // namespace regraft
