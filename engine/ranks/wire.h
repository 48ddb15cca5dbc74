#pragma once

#include "engine/core/diagnostic.h"
#include "engine/core/json.h"

namespace regraft {

// The JSON encoding that ranks use in the store and in markers.

// Serializes a value as one line of ASCII.
std::string wire_text(const Json& value);
// The diagnostic's span is left out.
Json diagnostic_to_wire(const Diagnostic& diagnostic);
// Throws Json::exception.
Diagnostic diagnostic_from_wire(const Json& form);

}  // namespace regraft
