#include "engine/conventions/optimizers.h"

#include <unordered_map>

namespace regraft {
namespace {

// Adafactor's rows and columns tell nothing sure. Else the largest tensor has the parameter's
// shape.
std::optional<Shape> shape_in_state(const Checkpoint& checkpoint, ValueId state) {
  std::optional<Shape> shape;
  for (const auto& [key, item] : *checkpoint.tree.items(state)) {
    const std::string_view name = checkpoint.tree.text(key).value_or("");
    const auto* tensor = checkpoint.tree.get<value::Tensor>(item);
    if (name.starts_with("row") || name.ends_with("_row")) return std::nullopt;
    if (!tensor || name == "step") continue;
    const Shape& own = checkpoint.tensors[tensor->id].shape;
    const auto size_of = [](const Shape& each) {
      return std::pair(element_count(each), each.size());
    };
    if (!shape || size_of(own) > size_of(*shape)) shape = own;
  }
  return shape;
}

}  // namespace

std::optional<Optimizer> as_optimizer(const Checkpoint& checkpoint, ValueId node) {
  const Tree& tree = checkpoint.tree;
  if (!tree.items(node)) return std::nullopt;
  const std::optional<ValueId> groups = tree.find(node, "param_groups");
  if (!groups || !tree.elements(*groups)) return std::nullopt;
  std::unordered_map<std::string, ValueId> states;
  if (const std::optional<ValueId> all = tree.find(node, "state"); all && tree.items(*all)) {
    for (const auto& [key, state] : *tree.items(*all)) {
      if (tree.items(state)) states.emplace(tree.key_text(key).value_or(""), state);
    }
  }
  Optimizer optimizer{.node = node, .groups = *tree.elements(*groups)};
  for (size_t group = 0; group < optimizer.groups.size(); ++group) {
    const auto list_of = [&](const char* key) {
      const std::optional<ValueId> list = tree.find(optimizer.groups[group], key);
      return list ? tree.elements(*list) : nullptr;
    };
    const std::vector<ValueId>* keys = list_of("params");
    const std::vector<ValueId>* names = list_of("param_names");
    if (!keys) return std::nullopt;
    for (size_t i = 0; i < keys->size(); ++i) {
      Optimizer::Slot& slot = optimizer.slots.emplace_back(Optimizer::Slot{group});
      optimizer.keyed_by_name = tree.text((*keys)[i]).has_value();
      slot.name = tree.text(!optimizer.keyed_by_name && names && i < names->size() ? (*names)[i]
                                                                                   : (*keys)[i]);
      optimizer.has_names = slot.name.has_value();
      const auto state = states.find(tree.key_text((*keys)[i]).value_or("?"));
      if (state == states.end()) continue;
      slot.state = state->second;
      slot.shape = shape_in_state(checkpoint, state->second);
    }
  }
  return optimizer;
}

}  // namespace regraft
