#include "engine/conventions/pytorch.h"

namespace regraft {

std::string unwrapped(std::string_view name) {
  std::string result;
  for (size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
    const std::string_view segment = name.substr(0, dot + 1);
    if (segment != "module." && segment != "_orig_mod.") result += segment;
    name.remove_prefix(dot + 1);
  }
  return result += name;
}

}  // namespace regraft
