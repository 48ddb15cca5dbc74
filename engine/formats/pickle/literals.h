#pragma once

#include <optional>

#include "engine/checkpoint/tree.h"
#include "engine/formats/pickle/scanner.h"

namespace regraft {

// The value that an instruction spells out by itself: a number, a string, an empty container or a
// global. Empty for any other instruction, or if it is malformed. Takes the instruction's bytes.
std::optional<Value> literal_value(Instruction& instruction);

}  // namespace regraft
