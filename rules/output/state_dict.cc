
#include <map>
#include <unordered_set>

#include "rules/output/output.h"

namespace regraft {
namespace {

using ModulePairs = std::vector<std::pair<std::string_view, std::string_view>>;

std::string_view parent_of(std::string_view name) {
  const size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

// Old and new paths of modules, read off the names of their tensors: the modules that hold tensors
// first, and then those around them.
ModulePairs renamed_modules(const MigratedWeights& result) {
  ModulePairs pairs;
  std::unordered_set<std::string_view> named;
  const auto add = [&](std::string_view old, std::string_view fresh) {
    if (named.insert(parent_of(fresh)).second) pairs.emplace_back(parent_of(old), parent_of(fresh));
  };
  for (const Tensor& tensor : result.tensors) {
    for (const int origin : tensor.lineage.origin_list()) {
      if (!result.origins[origin].node) continue;
      add(result.origins[origin].name, tensor.name);
      break;
    }
  }
  for (size_t next = 0; next < pairs.size(); ++next) {
    const auto [old, fresh] = pairs[next];
    if (!fresh.empty()) add(old, fresh);
  }
  return pairs;
}

ValueId renamed_metadata(Tree& tree, ValueId metadata, const MigratedWeights& result) {
  std::multimap<std::string_view, std::string_view> new_paths;
  for (const auto& [old, fresh] : renamed_modules(result)) new_paths.emplace(old, fresh);
  std::unordered_set<std::string_view> with_tensors;
  for (const SourceTensor& origin : result.origins) {
    std::string_view path = parent_of(origin.name);
    while (with_tensors.insert(path).second) path = parent_of(path);
  }
  Items items;
  std::unordered_set<std::string> taken;
  const auto add = [&](const std::string& path, ValueId version) {
    if (taken.insert(path).second) items.emplace_back(tree.add(path), version);
  };
  for (const auto& [key, version] : *tree.items(metadata)) {
    // A module with no tensors goes where the nearest one around it went.
    const std::string_view path = tree.text(key).value_or("");
    std::string_view anchor = path;
    while (!anchor.empty() && !with_tensors.contains(anchor)) anchor = parent_of(anchor);
    std::string_view rest = path.substr(anchor.size());
    if (rest.starts_with('.')) rest.remove_prefix(1);
    for (auto [each, end] = new_paths.equal_range(anchor); each != end; ++each) {
      const char* dot = each->second.empty() || rest.empty() ? "" : ".";
      add(std::string(each->second) + dot + std::string(rest), version);
    }
  }
  return tree.add_ordered_dict(std::move(items));
}

ValueId add_map_like(Tree& tree, ValueId old, Items items, const MigratedWeights& result) {
  if (tree.get<value::Dict>(old)) return tree.add(value::Dict{std::move(items)});
  if (!tree.items(old)) return tree.add_ordered_dict(std::move(items));
  value::Object map = *tree.get<value::Object>(old);
  map.items = std::move(items);
  const std::optional<ValueId> metadata =
      map.state ? tree.find(*map.state, "_metadata") : std::nullopt;
  if (metadata && tree.items(*metadata)) {
    map.state = tree.add(tree[*map.state]);
    tree.set(*map.state, "_metadata", renamed_metadata(tree, *metadata, result));
  }
  return tree.add(std::move(map));
}

// A Parameter stays one, as long as its dtype may have a gradient.
value::Tensor node_like_origin(const Tree& tree, const MigratedWeights& result,
                               const Tensor& tensor) {
  const std::vector<int>& origins = tensor.lineage.origin_list();
  const std::optional<ValueId> old =
      origins.empty() ? std::nullopt : result.origins[origins[0]].node;
  const auto* node = old ? tree.get<value::Tensor>(*old) : nullptr;
  if (!node || node->bare_storage) return {};
  value::Tensor like = *node;
  const DTypeKind kind = kind_of(tensor.value->dtype);
  like.requires_grad &= kind == DTypeKind::floating || kind == DTypeKind::complex;
  return like;
}

}  // namespace

ValueId add_state_dict(OutputBuilder& builder, const MigratedWeights& result, ValueId old,
                       const std::string& label) {
  Tree& tree = builder.tree();
  const bool is_map = tree.items(old) != nullptr;
  std::unordered_map<uint64_t, TensorId> stored(result.tensors.size());
  Items items;
  items.reserve(result.tensors.size());
  for (const Tensor& tensor : result.tensors) {
    if (tensor.extra) items.emplace_back(tree.add(tensor.name), *tensor.extra);
    if (!tensor.value) continue;
    const auto [place, is_new] = stored.try_emplace(tensor.tie());
    if (is_new) {
      place->second =
          builder.add_tensor(tensor.value, label + tensor.name, tensor.last_span(), tensor.buffer);
    }
    value::Tensor node = is_map ? node_like_origin(tree, result, tensor) : value::Tensor();
    node.id = place->second;
    items.emplace_back(tree.add(tensor.name), tree.add(node));
  }
  return add_map_like(tree, old, std::move(items), result);
}

}  // namespace regraft
