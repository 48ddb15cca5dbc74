#pragma once

#include <functional>
#include <memory>

#include "rules/parse/recipe.h"
#include "rules/syntax/known_names.h"

namespace regraft {

// Loads what a `use` names. Null if that is invalid, which it has reported.
using LoadUsed = std::function<std::shared_ptr<const Recipe>(const std::string&)>;

Rule parse_rule(const Yaml& node, const KnownNames& known, const LoadUsed& load,
                Diagnostics& diagnostics);

}  // namespace regraft
