#pragma once

#include <functional>
#include <memory>
#include <string>

#include "rules/parse/recipe.h"
#include "rules/syntax/known_names.h"

namespace regraft {

// Loads what a `use` names. Null if that is invalid, which it has reported.
using LoadUsed = std::function<std::shared_ptr<const Recipe>(const std::string&)>;

Rule parse_rule(const Yaml& node, const KnownNames& known, const LoadUsed& load,
                Diagnostics& diagnostics);

// A hash of what a recipe means: its document, less comments, layout, the order and spelling of
// keys, `description` and `checks`; and the hashes of the recipes that it uses. A library set
// counts by its name alone, so that stamps outlive a release that rewords one.
// Stored stamps hold these hashes, so the result for a given recipe must never change.
std::string fingerprint(const Yaml& document, const Recipe& recipe);

}  // namespace regraft
