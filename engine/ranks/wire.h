#pragma once

#include "engine/core/diagnostic.h"
#include "engine/core/json.h"

namespace regraft {

// How ranks write to each other, in the store and in markers.

// One line of ASCII.
std::string wire_text(const Json& value);
// Without its span.
Json wire_form(const Diagnostic& diagnostic);
// Throws Json::exception.
Diagnostic diagnostic_from_wire(const Json& form);

}  // namespace regraft
