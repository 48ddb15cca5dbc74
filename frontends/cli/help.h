#pragma once

#include <string>

#include "frontends/cli/command.h"

namespace regraft::cli {

// That of `migrate` itself also lists the other commands and the library sets.
std::string help_text(const Command& command);

}  // namespace regraft::cli
