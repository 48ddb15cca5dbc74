#pragma once

#include "engine/core/json.h"

namespace regraft {

// The JSON Schema of recipes, from the tables that the parser reads.
Json recipe_schema(const std::vector<std::string>& output_formats);

}  // namespace regraft
