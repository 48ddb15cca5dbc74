#pragma once

#include <string_view>

#include "frontends/cli/arguments.h"
#include "frontends/cli/console.h"

namespace regraft::cli {

// Sends a description or a recipe to --output, else to standard output. A file that exists needs
// --force, unless it is `replaceable`.
void deliver_text(std::string_view text, const Arguments& arguments, Console& console,
                  bool replaceable);

}  // namespace regraft::cli
