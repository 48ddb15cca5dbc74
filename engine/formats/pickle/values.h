#pragma once

#include <optional>

#include "engine/checkpoint/tree.h"
#include "engine/formats/pickle/scanner.h"

namespace regraft {

// The value of an instruction that needs no stack: a number, a string, an empty container or a
// global. Empty for any other instruction, or if it is malformed. Moves the instruction's bytes.
std::optional<Value> literal_value(Instruction& instruction);

// The value of a call to one of the built-in types that older protocols have no opcode for.
// Empty for any other call. `budget` is the bytes and items that may still be copied, since a
// pickle can pass one argument to many calls.
std::optional<Value> builtin_value(Tree& tree, const value::Object& call, int64_t& budget);

}  // namespace regraft
