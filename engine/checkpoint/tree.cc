#include "engine/checkpoint/tree.h"

#include <algorithm>
#include <utility>

namespace regraft {

const Items* Tree::items(ValueId id) const {
  if (const auto* dict = get<value::Dict>(id)) return &dict->items;
  const auto* object = get<value::Object>(id);
  return object && (object->is_map || !object->items.empty()) ? &object->items : nullptr;
}

Items* Tree::items(ValueId id) { return const_cast<Items*>(std::as_const(*this).items(id)); }

std::optional<std::string_view> Tree::text(ValueId id) const {
  if (const auto* string = get<std::string>(id)) return *string;
  const auto* bytes = get<value::Bytes>(id);
  if (bytes && bytes->kind == value::Bytes::Kind::python2_string) return bytes->bytes;
  return std::nullopt;
}

std::optional<ValueId> Tree::find(ValueId map, std::string_view key) const {
  if (const Items* all = items(map)) {
    for (const auto& [name, item] : *all) {
      if (text(name) == key) return item;
    }
  }
  return std::nullopt;
}

void Tree::set(ValueId map, std::string_view key, ValueId value) {
  Items& all = *items(map);
  const auto found =
      std::ranges::find_if(all, [&](const auto& item) { return text(item.first) == key; });
  if (found == all.end()) {
    all.emplace_back(add(std::string(key)), value);
  } else {
    found->second = value;
  }
}

std::vector<ValueId> Tree::children(ValueId id) const {
  std::vector<ValueId> result;
  for_each_child(values_[id], [&](ValueId child) { result.push_back(child); });
  return result;
}

const std::vector<ValueId>* Tree::elements(ValueId id) const {
  using Kind = value::Sequence::Kind;
  const auto* sequence = get<value::Sequence>(id);
  const bool ordered = sequence && (sequence->kind == Kind::list || sequence->kind == Kind::tuple);
  return ordered ? &sequence->items : nullptr;
}

std::optional<std::string> Tree::key_text(ValueId id) const {
  if (const auto* number = get<int64_t>(id)) return std::to_string(*number);
  if (const auto string = text(id)) return std::string(*string);
  return std::nullopt;
}

std::string Tree::class_name(ValueId id) const {
  if (const auto* object = get<value::Object>(id)) id = object->callable;
  const auto* global = get<value::Global>(id);
  return global ? global->module + "." + global->name : std::string();
}

ValueId Tree::add_tuple(std::vector<ValueId> items) {
  return add(value::Sequence{std::move(items), value::Sequence::Kind::tuple});
}

ValueId Tree::add_ordered_dict(Items items) {
  return add(value::Object{.callable = add(value::Global{"collections", "OrderedDict"}),
                           .arguments = add_tuple({}),
                           .items = std::move(items),
                           .is_map = true});
}

void prune_tree(Tree& tree, const std::vector<ValueId*>& roots,
                const std::function<void(int)>& before_level) {
  constexpr ValueId kNotReached = -1;
  std::vector<ValueId> new_ids(tree.size(), kNotReached);
  std::vector<ValueId> reached;
  const auto renumber = [&](ValueId& id) {
    if (new_ids[id] == kNotReached) {
      new_ids[id] = static_cast<ValueId>(reached.size());
      reached.push_back(id);
    }
    id = new_ids[id];
  };
  for (ValueId* root : roots) renumber(*root);
  int depth = 0;
  for (size_t next = 0; next < reached.size();) {
    if (before_level) before_level(++depth);
    for (const size_t level_end = reached.size(); next < level_end; ++next) {
      for_each_child(tree[reached[next]], renumber);
    }
  }
  // Each swap puts one node in its place, so that no second tree is needed.
  for (ValueId id = 0; id < std::ssize(tree); ++id) {
    while (new_ids[id] != kNotReached && new_ids[id] != id) {
      const ValueId place = new_ids[id];
      std::swap(tree[id], tree[place]);
      std::swap(new_ids[id], new_ids[place]);
    }
  }
  tree.truncate(reached.size());
}

}  // namespace regraft
