#include "engine/checkpoint/objects.h"

#include <algorithm>
#include <array>
#include <set>

#include "engine/checkpoint/plain_data.h"

namespace regraft {
namespace {

bool is_omegaconf(const Tree& tree, ValueId id) {
  return tree.get<value::Object>(id) && tree.class_name(id).starts_with("omegaconf.");
}

ValueId add_instance(Tree& tree, value::Global type, ValueId state) {
  return tree.add(value::Object{.kind = value::Object::Kind::newobj,
                                .callable = tree.add(std::move(type)),
                                .arguments = tree.add_tuple({}),
                                .state = state});
}

// As OmegaConf 2.1 and later pickle an AnyNode.
ValueId add_value_node(Tree& tree, ValueId value) {
  const ValueId metadata = add_plain_data(tree, {{"object_type", nullptr},
                                                 {"optional", true},
                                                 {"flags", Json::object()},
                                                 {"flags_root", false}});
  tree.set(metadata, "ref_type", tree.add(value::Global{"typing", "Any"}));
  tree.set(metadata, "resolver_cache",
           tree.add(value::Object{
               .callable = tree.add(value::Global{"collections", "defaultdict"}),
               .arguments = tree.add_tuple({tree.add(value::Global{"builtins", "dict"})})}));
  const ValueId state = tree.add(value::Dict{});
  tree.set(state, "_metadata", add_instance(tree, {"omegaconf.base", "Metadata"}, metadata));
  tree.set(state, "_val", value);
  return add_instance(tree, {"omegaconf.nodes", "AnyNode"}, state);
}

void set_parent(Tree& tree, ValueId node, ValueId parent, ValueId key) {
  const std::optional<ValueId> state = tree.get<value::Object>(node)->state;
  const std::optional<ValueId> metadata = state ? tree.find(*state, "_metadata") : std::nullopt;
  if (!metadata || !tree.items(contents_of(tree, *metadata))) return;
  tree.set(*state, "_parent", parent);
  tree.set(contents_of(tree, *metadata), "key", key);
}

}  // namespace

ValueId contents_of(const Tree& tree, ValueId id) {
  const auto* object = tree.get<value::Object>(id);
  if (!object || !object->state || tree.items(id) || is_module(tree, id)) return id;
  ValueId state = *object->state;
  // A class with __slots__ gives a pair, of its other attributes and those.
  if (const auto* pair = tree.elements(state); pair && pair->size() == 2)
    state = tree.items(pair->back()) ? pair->back() : state;
  if (!tree.items(state)) return id;
  if (is_omegaconf(tree, id))
    return tree.find(state, "_val").value_or(tree.find(state, "_content").value_or(state));
  const std::string name = tree.class_name(id);
  // The last is pydantic's.
  const char* inner = name.ends_with("UserDict")            ? "data"
                      : name.starts_with("ml_collections.") ? "_fields"
                                                            : "__dict__";
  return tree.find(state, inner).value_or(state);
}

std::optional<ValueId> mirror_of(const Tree& tree, ValueId id) {
  const auto* object = tree.get<value::Object>(id);
  // With `self.__dict__ = self`, the attributes are the very same map.
  if (!object || !object->state || object->state == id || object->items.empty())
    return std::nullopt;
  const std::optional<std::string_view> key = tree.text(object->items.front().first);
  return key && tree.find(*object->state, *key) ? object->state : std::nullopt;
}

std::optional<ValueId> adopt(Tree& tree, ValueId holder, ValueId key, ValueId value,
                             std::optional<ValueId> replaced) {
  if (!is_omegaconf(tree, holder)) {
    if (!is_omegaconf(tree, value)) return value;
    if (plain_scalar(tree, value)) return contents_of(tree, value);
    set_parent(tree, value, tree.add(value::None{}), tree.add(value::None{}));
    return value;
  }
  if (!is_omegaconf(tree, value)) {
    if (!plain_scalar(tree, value)) return std::nullopt;
    const bool fits = replaced && tree.class_name(*replaced).starts_with("omegaconf.nodes.") &&
                      contents_of(tree, *replaced) != *replaced &&
                      tree[contents_of(tree, *replaced)].index() == tree[value].index();
    if (fits) tree.set(tree.get<value::Object>(*replaced)->state.value(), "_val", value);
    value = fits ? *replaced : add_value_node(tree, value);
  }
  set_parent(tree, value, holder, key);
  return value;
}

std::optional<std::string> broken_interpolation(const Tree& tree, ValueId holder,
                                                const std::string& key,
                                                std::optional<ValueId> moved) {
  if (!is_omegaconf(tree, holder)) return std::nullopt;
  // Each node knows its parent, so one reaches the whole config.
  for (const ValueId node : reachable_nodes(tree, {holder})) {
    std::string text(tree.text(node).value_or(""));
    if (text.find("${") == std::string::npos) continue;
    if (moved && node == contents_of(tree, *moved) && text.find("${.") != std::string::npos)
      return text;
    for (const char* pair : {"{}", "{.", "{[", ".}", "..", ".["}) {
      if (text.find(pair[0] + key + pair[1]) != std::string::npos) return text;
    }
  }
  return std::nullopt;
}

std::vector<ValueId> reachable_nodes(const Tree& tree, std::vector<ValueId> roots) {
  std::vector<bool> seen(tree.size());
  std::vector<ValueId> nodes;
  const auto add = [&](ValueId node) {
    if (!seen[node]) nodes.push_back(node);
    seen[node] = true;
  };
  std::ranges::for_each(roots, add);
  for (size_t next = 0; next < nodes.size(); ++next) for_each_child(tree[nodes[next]], add);
  return nodes;
}

std::set<std::string> foreign_classes(const Tree& tree, ValueId root) {
  static const std::set<std::string_view> kAtHand = {
      "",         "__builtin__", "_codecs",   "_operator", "argparse", "array",
      "builtins", "collections", "copy_reg",  "copyreg",   "datetime", "decimal",
      "enum",     "fractions",   "functools", "io",        "_io",      "itertools",
      "logging",  "numpy",       "operator",  "pathlib",   "random",   "re",
      "time",     "torch",       "types",     "typing",    "uuid",     "zoneinfo"};
  std::set<std::string> names;
  for (const ValueId node : reachable_nodes(tree, {root})) {
    const auto* global = tree.get<value::Global>(node);
    if (global &&
        !kAtHand.contains(std::string_view(global->module).substr(0, global->module.find('.'))))
      names.insert(tree.class_name(node));
  }
  return names;
}

}  // namespace regraft
