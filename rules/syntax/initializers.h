#pragma once

#include <string>
#include <vector>

#include "rules/syntax/keys.h"

namespace regraft {

// `method`, and the arguments of all methods.
const Keys& initializer_keys();

// Rejects an argument that the method does not take.
void check_initializer_arguments(const std::string& method, const std::vector<std::string>& given);

// Turns a method's name or a table into a table with `method` first.
Json normalize_initializer(const Json& initializer);

// "normal(std=0.02)"
std::string initializer_text(const Json& normalized);

}  // namespace regraft
