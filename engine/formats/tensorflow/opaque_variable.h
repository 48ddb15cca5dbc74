#pragma once

#include "engine/formats/tensorflow/bundle.h"

namespace regraft {

// A string or variant variable, which we do not treat as a tensor. It is carried along as a
// native value.
struct OpaqueVariable {
  BundleEntry entry;
  std::string bytes;
};
ValueId add_opaque_variable(Tree& tree, OpaqueVariable variable);
std::optional<OpaqueVariable> opaque_variable(const Tree& tree, ValueId node);

OpaqueVariable string_scalar(std::string_view text);
// Returns a string variable's elements, concatenated. Throws BadInput if its checksum is wrong.
std::string_view checked_strings(const OpaqueVariable& variable, const Location& path,
                                 std::string_view name);

}  // namespace regraft
