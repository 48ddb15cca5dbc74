#pragma once

#include <string>
#include <string_view>

#include "engine/core/diagnostic.h"

namespace regraft {

// One of GitHub's workflow commands: `level` is "error", "warning" or "notice". The message is
// printable, but for its line ends.
std::string annotation(std::string_view level, std::string_view title, std::string_view file,
                       const Span& span, std::string_view message);

}  // namespace regraft
