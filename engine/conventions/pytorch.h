#pragma once

#include <string>
#include <string_view>

namespace regraft {

// The name less every whole segment `module.` and `_orig_mod.`.
std::string unwrapped(std::string_view name);

// A state dict does not mark its buffers, but PyTorch's own floating ones are known by name.
inline bool is_buffer_name(std::string_view name) {
  return name.ends_with("running_mean") || name.ends_with("running_var");
}

}  // namespace regraft
