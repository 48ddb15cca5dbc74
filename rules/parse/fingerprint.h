#pragma once

#include <string>

#include "rules/parse/recipe.h"

namespace regraft {

// A hash of what a recipe means: its document, less comments, layout, the order and spelling of
// keys, `description` and `checks`; and the hashes of the recipes that it uses. A library set
// counts by its name alone, so that stamps outlive a release that rewords one.
// Stored stamps hold these hashes, so the result for a given recipe must never change.
std::string fingerprint(const Yaml& document, const Recipe& recipe);

}  // namespace regraft
