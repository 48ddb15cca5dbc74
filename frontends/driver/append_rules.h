#pragma once

#include "engine/core/json.h"
#include "engine/storage/location.h"

namespace regraft {

// Adds rules to the end of a recipe's `rules`, and keeps all of its text. Throws BadInput, and
// leaves the file alone, if there is no place for them.
void append_rules(const Location& recipe, const Json& rules);

}  // namespace regraft
