#pragma once

#include <unordered_map>

#include "rules/apply/apply.h"

namespace regraft {

// Tells what the rules made of a name that a config gives a module, or several at once by the first
// or last segments that they share.
class ModuleNames {
 public:
  // Only modules that end up quantized count as results, or only those that end up plain.
  ModuleNames(const MigratedWeights& view, bool of_quantized);

  // Takes a name, or lists of them. What names no module, such as a pattern, stays as it is.
  Json follow(const Json& names) const;

 private:
  void add(const std::string& old, const std::string& fresh);

  std::unordered_map<std::string, std::vector<std::string>> successors_;
};

}  // namespace regraft
