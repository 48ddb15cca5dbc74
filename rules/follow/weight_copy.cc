#include <algorithm>

#include "engine/conventions/peft.h"
#include "engine/plan/trace.h"
#include "rules/follow/context.h"

namespace regraft {
namespace {

std::optional<WeightCopy> as_positional_copy(const FollowContext& context, ValueId node) {
  const std::vector<ValueId>& items = *context.tree().elements(node);
  const std::vector<const SourceTensor*>& parameters = context.parameters.before;
  if (items.size() != parameters.size() || items.empty()) return std::nullopt;
  WeightCopy copy{.node = node, .is_positional = true, .is_whole = items.size() > 1, .parts = {{}}};
  for (size_t i = 0; i < items.size(); ++i) {
    const Expr value = context.builder.value_of(items[i]);
    if (!value || value->shape != parameters[i]->value->shape) return std::nullopt;
    copy.parts[0].nodes.emplace(context.index_of(parameters[i]), items[i]);
  }
  return copy;
}

// A cast that leaves a weight as it is, such as `cast: target`, must not round a more precise copy.
void keep_precision(const FollowContext& context, MigratedWeights& moved) {
  std::unordered_set<std::string_view> uncast;
  for (const Tensor& weight : context.result.tensors) {
    const SourceTensor* origin = context.result.origin_of(weight);
    if (weight.value && origin && origin->value && origin->value->dtype == weight.value->dtype)
      uncast.insert(weight.name);
  }
  for (Tensor& tensor : moved.tensors) {
    if (!tensor.value || !uncast.contains(tensor.name) || !moved.origin_of(tensor)) continue;
    const DType own = moved.origin_of(tensor)->value->dtype;
    if (is_floating(own) && size_bytes(own) > size_bytes(tensor.value->dtype))
      tensor.value = context.builder.graph().cast(without_casts(tensor.value), own);
  }
}

ValueId follow_positional_copy(const FollowContext& context, const WeightCopy& copy,
                               const std::string& path) {
  context.require_order(true, true);
  if (context.parameters.is_order_guessed) {
    context.warn(Code::assumed_order,
                 path + " is a list, so the order of the new parameters is guessed",
                 context.item_for(path)->span, "give a target, which has the order");
  }
  MigratedWeights moved = context.transform(copy.parts[0].nodes, path);
  keep_precision(context, moved);
  std::unordered_map<std::string_view, Expr> values;
  for (const Tensor& tensor : moved.tensors) values.emplace(tensor.name, tensor.value);
  value::Sequence list{.kind = context.tree().get<value::Sequence>(copy.node)->kind};
  for (const Tensor* parameter : context.parameters.after) {
    const Expr value = values[parameter->name];
    if (!value) reject_state("the rules do not give it " + parameter->name, "drop it");
    list.items.push_back(context.builder.add_node(value, path + "/" + parameter->name));
  }
  return context.tree().add(std::move(list));
}

ValueId follow_part(const FollowContext& context, const WeightCopy& copy,
                    const WeightCopy::Part& part, const std::string& path) {
  MigratedWeights moved = context.transform(part.nodes, path);
  const EntrySpelling spelling(part.matches, moved);
  const auto has = [&](int origin) { return part.nodes.contains(origin); };
  const bool has_only_parameters =
      part.nodes.size() <= context.parameters.before.size() &&
      std::ranges::any_of(context.result.origins, [&](const SourceTensor& origin) {
        return origin.node && !has(context.index_of(&origin));
      });
  std::unordered_set<Expr> held;
  for (const auto& [origin, node] : part.nodes) held.insert(moved.origins[origin].value);
  std::unordered_set<uint64_t> listed;
  std::erase_if(moved.tensors, [&](const Tensor& tensor) {
    if (!spelling(tensor.name)) return true;
    if (part.lists_ties_once && tensor.value && moved.origin_of(tensor)) {
      const auto is_held = [&](int index) { return held.contains(moved.origins[index].value); };
      return std::ranges::none_of(tensor.lineage.origin_list(), is_held) ||
             !listed.insert(tensor.tie()).second;
    }
    if (!moved.origin_of(tensor)) return has_only_parameters && !may_be_parameter(tensor);
    return std::ranges::none_of(tensor.lineage.origin_list(), has);
  });
  keep_precision(context, moved);
  // Module versions are kept under the entry's own names.
  std::optional<ModuleVersions> target_versions = ModuleVersions();
  for (const auto& [module, version] : context.options.target_versions.value_or(ModuleVersions())) {
    const auto spelt = spelling(module.empty() ? "weight" : module + ".weight");
    if (spelt) target_versions->emplace(module_of(*spelt), version);
  }
  for (Tensor& tensor : moved.tensors) tensor.name = *spelling(tensor.name);
  for (int i = 0; i < std::ssize(moved.origins); ++i) {
    if (has(i)) moved.origins[i].name = part.matches.names.at(i);
    if (!has(i)) moved.origins[i].node.reset();
  }
  if (copy.parts.size() == 1 && refill_module(context.builder, moved, copy.node, path + "/"))
    return copy.node;
  Diagnostics given_for_the_weights;
  const ValueId state_dict =
      add_state_dict(context.builder, moved, copy.node, context.options.target, path + "/");
  return set_module_versions(context.tree(), state_dict, moved, target_versions,
                             given_for_the_weights);
}

}  // namespace

std::optional<WeightCopy> as_weight_copy(const FollowContext& context, ValueId node) {
  const Checkpoint& output = context.builder.output;
  if (output.tree.elements(node)) return as_positional_copy(context, node);
  std::optional<std::vector<Weight>> items =
      is_module(output.tree, node) ? state_dict_of(output, node) : items_as_weights(output, node);
  if (!items) return std::nullopt;

  // Single numbers may be the entry's own, so they tell nothing, unless there is nothing else.
  const auto is_large = [](const SourceTensor* each) {
    return element_count(each->value->shape) != 1;
  };
  const int64_t large_parameters = std::ranges::count_if(context.parameters.before, is_large);
  WeightCopy copy{.node = node, .others = std::move(*items)};
  for (constexpr size_t kMaxParts = 8; copy.parts.size() < kMaxParts;) {
    WeightIndex::Names names;
    for (const Weight& item : copy.others) {
      const Shape* shape = item.tensor ? &output.tensors[*item.tensor].shape : nullptr;
      if (!shape || is_extra_state(item.name)) continue;
      if (large_parameters == 0 || element_count(*shape) != 1)
        names.emplace_back(item.name, *shape);
    }
    std::optional<NameMatches> matches = context.weights.match(names);
    if (!matches) break;
    copy.is_whole |= 2 * std::ssize(matches->names) >= large_parameters;
    WeightCopy::Part& part = copy.parts.emplace_back(WeightCopy::Part{std::move(*matches)});
    std::erase_if(copy.others, [&](const Weight& item) {
      const std::optional<int> index = context.weights.find(part.matches, item.name);
      if (!index) return false;
      const Expr weight = context.result.origins[*index].value;
      const bool fits =
          item.tensor ? weight && weight->shape == output.tensors[*item.tensor].shape : !weight;
      if (!fits && !is_extra_state(item.name)) return false;
      part.matches.names[*index] = item.name;
      return part.nodes.emplace(*index, item.value).second;
    });
    std::unordered_set<Expr> held;
    for (const auto& [index, value] : part.nodes) held.insert(context.result.origins[index].value);
    part.lists_ties_once =
        held.size() == part.nodes.size() &&
        std::ranges::any_of(context.result.origins, [&](const SourceTensor& origin) {
          return origin.value && held.contains(origin.value) &&
                 !part.nodes.contains(context.index_of(&origin));
        });
  }
  return copy.parts.empty() ? std::nullopt : std::optional(std::move(copy));
}

std::optional<ShapeCounts> as_other_network(const FollowContext& context, ValueId node) {
  const Checkpoint& output = context.builder.output;
  const std::optional<std::vector<Weight>> items = state_dict_of(output, node);
  if (!items) return std::nullopt;
  ShapeCounts shapes;
  int64_t balance = 0;
  for (const Weight& item : *items) {
    if (!item.tensor) continue;
    if (adapted_module(item.name)) return std::nullopt;
    const Shape& shape = output.tensors[*item.tensor].shape;
    ++shapes[shape];
    if (shape.size() < 2) continue;
    balance += item.name.ends_with("weight") && !context.weights.has_shape(shape) ? 1 : -1;
  }
  return balance > 0 ? std::optional(shapes) : std::nullopt;
}

void name_positional_copy(const FollowContext& context, WeightCopy& copy) {
  context.require_order(true, false);
  copy.is_positional = false;
  WeightCopy::Part& part = copy.parts.front();
  for (const auto& [origin, node] : part.nodes)
    part.matches.names[origin] = context.result.origins[origin].name;
}

ValueId follow_copy(const FollowContext& context, const WeightCopy& copy, const std::string& path) {
  if (copy.is_positional) return follow_positional_copy(context, copy, path);
  Tree& tree = context.tree();
  const ValueId whole = follow_part(context, copy, copy.parts.front(), path);
  if (whole == copy.node) return whole;
  if (is_module(tree, copy.node))
    context.builder.options.not_stored.push_back(whole_module_text(path));
  const auto append = [&](ValueId to, ValueId from) {
    std::ranges::copy(*tree.items(from), std::back_inserter(*tree.items(to)));
  };
  for (const WeightCopy::Part& part : std::span(copy.parts).subspan(1)) {
    const ValueId more = follow_part(context, copy, part, path);
    append(whole, more);
    const auto [to, from] = std::pair(module_metadata(tree, whole), module_metadata(tree, more));
    if (to && from) append(*to, *from);
  }
  for (const Weight& other : copy.others) tree.set(whole, other.name, other.value);
  return whole;
}

}  // namespace regraft
