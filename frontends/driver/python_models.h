#pragma once

#include <string>

#include "engine/core/json.h"
#include "engine/storage/location.h"

namespace regraft {

// These build a model on the meta device in a child process, and return its description. The Python
// is that of find_python(). They throw BadInput, with Python's own error.

// It runs transformers' own code for the config, and none that the config names.
std::string describe_from_config(const Json& config);
// Describes the module that `new()` in this Python file returns.
std::string describe_from_code(const Location& models);

}  // namespace regraft
