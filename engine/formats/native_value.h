#pragma once

#include <string>
#include <string_view>

#include "engine/checkpoint/tree.h"

namespace regraft {

// A native value is a weight that is no tensor, and is kept as the bytes of its own format: an
// npz's strings, or TensorFlow's strings and variants. To any other format they mean nothing.
// Its class has the format's name and no module, as a description's stand-in for it has.
inline value::Object native_value(Tree& tree, std::string format, ValueId content) {
  return {.callable = tree.add(value::Global{.name = std::move(format)}),
          .arguments = tree.add_tuple({}),
          .state = content};
}

inline bool is_native_to_another(const Tree& tree, ValueId node, std::string_view format) {
  const std::string name = tree.class_name(node);
  return (name == ".npz" || name == ".tensorflow") && name.substr(1) != format;
}

// Any other node is its own content, since the first release put that bare into torch files.
inline ValueId native_content(const Tree& tree, ValueId node) {
  const auto* object = tree.get<value::Object>(node);
  return object && tree.class_name(node).starts_with('.') ? object->state.value_or(node) : node;
}

}  // namespace regraft
