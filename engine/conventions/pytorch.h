#pragma once

#include <string>
#include <string_view>

namespace regraft {

// The name less every whole segment `module.` and `_orig_mod.`.
std::string unwrapped(std::string_view name);

}  // namespace regraft
