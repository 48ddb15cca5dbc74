#pragma once

#include <optional>

#include "engine/checkpoint/tree.h"

namespace regraft {

// The value of a call to one of the built-in types that older protocols have no opcode for.
// Empty for any other call. `budget` is the bytes and items that may still be copied, since a
// pickle can pass one argument to many calls.
std::optional<Value> builtin_value(Tree& tree, const value::Object& call, int64_t& budget);

}  // namespace regraft
