

#include <algorithm>

#include "rules/output/output.h"

namespace regraft {
namespace {

ValueId add_map_like(Tree& tree, ValueId old, Items items) {
  if (tree.get<value::Dict>(old)) return tree.add(value::Dict{std::move(items)});
  if (!tree.items(old)) return tree.add_ordered_dict(std::move(items));
  value::Object map = *tree.get<value::Object>(old);
  map.items = std::move(items);
  return tree.add(std::move(map));
}

bool may_have_gradient(DType dtype) {
  return kind_of(dtype) == DTypeKind::floating || kind_of(dtype) == DTypeKind::complex;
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
  like.requires_grad &= may_have_gradient(tensor.value->dtype);
  return like;
}

}  // namespace

bool refill_module(OutputBuilder& builder, const MigratedWeights& result, ValueId module,
                   const std::string& label) {
  Tree& tree = builder.tree();
  if (!builder.options.keeps_modules || !is_module(tree, module)) return false;
  const std::vector<Weight> own = state_dict_of(builder.output, module).value();
  std::unordered_map<std::string_view, const Tensor*> by_name;
  for (const Tensor& tensor : result.tensors) by_name.emplace(tensor.name, &tensor);
  // A tensor that two modules share is one node, and so must stay tied.
  std::map<ValueId, const Tensor*> by_node;
  const auto has_its_result = [&](const Weight& weight) {
    const Tensor* tensor = by_name[weight.name];
    return weight.tensor && tensor && tensor->value &&
           by_node.try_emplace(weight.value, tensor).first->second->tie() == tensor->tie();
  };
  if (own.size() != result.tensors.size() || !std::ranges::all_of(own, has_its_result))
    return false;
  std::unordered_map<uint64_t, TensorId> stored;
  for (const auto& [node, tensor] : by_node) {
    const auto [place, is_new] = stored.try_emplace(tensor->tie());
    if (is_new)
      place->second = builder.add_tensor(tensor->value, label + tensor->name, tensor->last_span(),
                                         tensor->buffer);
    auto& held = std::get<value::Tensor>(tree[node]);
    held.id = place->second;
    held.requires_grad &= may_have_gradient(tensor->value->dtype);
  }
  return true;
}

ValueId add_state_dict(OutputBuilder& builder, const MigratedWeights& result, ValueId old,
                       const LoadedCheckpoint* target, const std::string& label) {
  Tree& tree = builder.tree();
  const bool is_map = tree.items(old) != nullptr;
  std::unordered_map<uint64_t, TensorId> stored(result.tensors.size());
  Items items;
  items.reserve(result.tensors.size());
  for (const Tensor& tensor : result.tensors) {
    if (tensor.extra) {
      const ValueId node =
          tensor.is_extra_from_target
              ? builder.graft({target->checkpoint, target->source}, *tensor.extra, tensor.name)
              : *tensor.extra;
      items.emplace_back(tree.add(tensor.name), node);
    }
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
  return add_map_like(tree, old, std::move(items));
}

}  // namespace regraft
