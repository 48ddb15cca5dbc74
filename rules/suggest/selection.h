#pragma once

#include <string>
#include <vector>

#include "rules/suggest/names.h"

namespace regraft::suggest {

// A few short patterns that together match the chosen names, and none of the others.
std::vector<std::string> selecting_patterns(const std::vector<Name>& chosen,
                                            const std::vector<Name>& others);

}  // namespace regraft::suggest
