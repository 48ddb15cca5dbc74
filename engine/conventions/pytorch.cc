#include "engine/conventions/pytorch.h"

#include <unordered_set>

namespace regraft {

bool is_wrapper(std::string_view segment) {
  return segment == "module" || segment == "_orig_mod" || segment == "_checkpoint_wrapped_module" ||
         segment == "_fsdp_wrapped_module";
}

std::string unwrapped(std::string_view name) {
  std::string result;
  for (size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
    if (!is_wrapper(name.substr(0, dot))) result += name.substr(0, dot + 1);
    name.remove_prefix(dot + 1);
  }
  return result += name;
}

std::optional<ValueId> module_metadata(const Tree& tree, ValueId state_dict) {
  const auto* object = tree.get<value::Object>(state_dict);
  const auto found =
      object && object->state ? tree.find(*object->state, "_metadata") : std::nullopt;
  return found && tree.items(*found) ? found : std::nullopt;
}

ValueId with_module_metadata(Tree& tree, ValueId state_dict, Items metadata) {
  const ValueId copy = tree.get<value::Object>(state_dict)
                           ? tree.add(tree[state_dict])
                           : tree.add_ordered_dict(*tree.items(state_dict));
  std::optional<ValueId>& state = value_if<value::Object>(&tree[copy])->state;
  state = tree.add(state && tree.items(*state) ? tree[*state] : value::Dict{});
  tree.set(*state, "_metadata", tree.add_ordered_dict(std::move(metadata)));
  return copy;
}

ModuleVersions module_versions(const Tree& tree, ValueId state_dict) {
  ModuleVersions versions;
  const std::optional<ValueId> metadata = module_metadata(tree, state_dict);
  if (!metadata) return versions;
  for (const auto& [path, table] : *tree.items(*metadata)) {
    const auto* version = tree.get<int64_t>(tree.find(table, "version").value_or(table));
    if (version && tree.text(path)) versions.emplace(*tree.text(path), *version);
  }
  return versions;
}

ModuleVersions versions_that_matter(const Tree& tree, ValueId state_dict) {
  ModuleVersions versions = module_versions(tree, state_dict);
  std::erase_if(versions, [](const auto& each) { return each.second == 1; });
  if (versions.empty() || !tree.items(state_dict)) return {};
  std::unordered_set<std::string_view> with_tensors;
  for (const auto& [key, item] : *tree.items(state_dict)) {
    std::string_view name = tree.text(key).value_or("");
    if (is_buffer_name(name)) versions.erase(std::string(module_of(name)));
    name = module_of(name);
    while (with_tensors.insert(name).second) name = module_of(name);
  }
  std::erase_if(versions, [&](const auto& each) { return !with_tensors.contains(each.first); });
  return versions;
}

}  // namespace regraft
