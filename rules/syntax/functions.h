#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rules/syntax/expression.h"

namespace regraft {

std::vector<std::string> function_names();
// Rejects the recipe for an unknown function or a wrong number of arguments.
void check_call(const Expression& call);
// Whether the argument is a group itself, not the text that it captured.
inline bool takes_group(std::string_view function) {
  return function == "ordinal" || function == "count";
}
// On plain data.
Operand call_function(std::string_view name, std::span<const Operand> arguments);

// Whether the working set answers it, given the name of a tensor.
bool asks_about_name(std::string_view function);

}  // namespace regraft
