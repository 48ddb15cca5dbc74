#pragma once

#include "engine/formats/tensorflow/bundle.h"

namespace regraft {

// Strings and variants are no tensors for us. They are carried as plain data, which a torch file
// can hold too.
struct OpaqueVariable {
  BundleEntry entry;
  std::string bytes;
};
ValueId add_opaque_variable(Tree& tree, OpaqueVariable variable);
std::optional<OpaqueVariable> opaque_variable(const Tree& tree, ValueId node);

OpaqueVariable string_scalar(std::string_view text);
// The text of a variable of strings, joined. Throws BadInput if it fails its checksum.
std::string_view checked_strings(const OpaqueVariable& variable, const Location& path,
                                 std::string_view name);

}  // namespace regraft
