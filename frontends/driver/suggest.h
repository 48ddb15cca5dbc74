#pragma once

#include <optional>
#include <string>

#include "engine/storage/file_system.h"
#include "rules/suggest/suggest.h"

namespace regraft {

// A whole recipe, drafted from two checkpoints or descriptions. Its paths are relative to
// `recipe_folder`. Throws Failure.
suggest::Suggestion suggest_recipe(const Path& source, const Path& target,
                                   const std::optional<std::string>& weights,
                                   const Path& recipe_folder);

}  // namespace regraft
