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
// Whether the function takes a capture group's name, rather than the captured text.
inline bool takes_group(std::string_view function) {
  return function == "ordinal" || function == "count";
}
// The arguments must not be tensors.
Operand call_function(std::string_view name, std::span<const Operand> arguments);

// Whether the function looks a tensor up by name in the working set.
bool takes_tensor_name(std::string_view function);

}  // namespace regraft
