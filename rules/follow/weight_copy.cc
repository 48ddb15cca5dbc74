#include "rules/follow/weight_copy.h"

#include <algorithm>
#include <unordered_set>

#include "rules/follow/optimizer.h"

namespace regraft {
namespace {

std::optional<WeightCopy> as_positional_copy(const Checkpoint& output, ValueId node,
                                             const Parameters& parameters) {
  const std::vector<ValueId>& items = *output.tree.elements(node);
  if (items.size() != parameters.before.size() || items.size() < 2) return std::nullopt;
  WeightCopy copy{.node = node, .is_positional = true};
  for (size_t i = 0; i < items.size(); ++i) {
    const auto* tensor = output.tree.get<value::Tensor>(items[i]);
    const SourceTensor& parameter = *parameters.before[i];
    if (!tensor || output.tensors[tensor->id].shape != parameter.value->shape) return std::nullopt;
    copy.weights.push_back({parameter.name, items[i], tensor->id});
  }
  return copy;
}

// Those that the copy lacks, such as buffers, keep the weights' own values.
std::vector<SourceTensor> origins_from(OutputBuilder& builder, const WeightCopy& copy,
                                       std::vector<SourceTensor> origins,
                                       std::unordered_set<int>& lacking) {
  std::unordered_map<std::string_view, const Weight*> by_name;
  for (const Weight& weight : copy.weights) by_name.emplace(weight.name, &weight);
  for (int i = 0; i < std::ssize(origins); ++i) {
    SourceTensor& origin = origins[i];
    const auto found = by_name.find(origin.name);
    if (found == by_name.end()) {
      lacking.insert(i);
      continue;
    }
    origin.node = found->second->value;
    origin.value = builder.value_of(found->second->value);
  }
  return origins;
}

}  // namespace

std::optional<WeightCopy> as_weight_copy(const OutputBuilder& builder, ValueId node,
                                         const MigratedWeights& result,
                                         const Parameters& parameters) {
  const Checkpoint& output = builder.output;
  if (output.tree.elements(node)) return as_positional_copy(output, node, parameters);
  const std::optional<std::vector<Weight>> items = state_dict_of(output, node);
  if (!items) return std::nullopt;

  // Single numbers may be the entry's own, so they tell nothing, unless there is nothing else.
  const auto is_large = [](const SourceTensor* each) {
    return element_count(each->value->shape) != 1;
  };
  const int64_t large_parameters = std::ranges::count_if(parameters.before, is_large);
  std::vector<std::string> names;
  std::vector<const Shape*> shapes;
  for (const Weight& item : *items) {
    if (!item.tensor) continue;
    if (large_parameters > 0 && element_count(output.tensors[*item.tensor].shape) == 1) continue;
    names.push_back(item.name);
    shapes.push_back(&output.tensors[*item.tensor].shape);
  }
  if (2 * std::ssize(names) < large_parameters) return std::nullopt;
  const std::optional<Prefixes> prefixes = match_names(
      names, result.origins,
      [&](size_t i, const SourceTensor& weight) { return *shapes[i] == weight.value->shape; });
  if (!prefixes) return std::nullopt;

  std::unordered_map<std::string_view, Expr> weights;
  for (const SourceTensor& origin : result.origins) weights.emplace(origin.name, origin.value);
  WeightCopy copy{.node = node, .prefixes = *prefixes};
  for (Weight item : *items) {
    const auto found = weights.find(prefixes->to_weights(item.name));
    const bool is_weight =
        item.name.starts_with(prefixes->entry) && found != weights.end() &&
        (item.tensor ? found->second && found->second->shape == output.tensors[*item.tensor].shape
                     : !found->second);
    if (is_weight) item.name = found->first;
    (is_weight ? copy.weights : copy.others).push_back(std::move(item));
  }
  return copy;
}

ValueId follow_copy(OutputBuilder& builder, const WeightCopy& copy, const std::string& path,
                    const MigratedWeights& result, const Transform& transform,
                    Diagnostics& diagnostics) {
  std::unordered_set<int> lacking;
  Diagnostics found;
  MigratedWeights followed = transform(origins_from(builder, copy, result.origins, lacking), found);
  // The warnings have been given for the weights, and a copy may well have another dtype.
  for (Diagnostic& each : found) {
    if (each.severity != Severity::error || each.code == Code::dtype) continue;
    each.message = "in " + path + ": " + each.message;
    diagnostics.push_back(std::move(each));
  }
  Tree& tree = builder.tree();
  if (copy.is_positional) {
    value::Sequence list{.kind = tree.get<value::Sequence>(copy.node)->kind};
    for (const Tensor* parameter : Parameters(followed).after) {
      list.items.push_back(builder.add_node(parameter->value, path + "/" + parameter->name));
    }
    return tree.add(std::move(list));
  }
  std::erase_if(followed.tensors, [&](const Tensor& tensor) {
    const std::vector<int>& origins = tensor.lineage.origin_list();
    return !origins.empty() &&
           std::ranges::all_of(origins, [&](int i) { return lacking.contains(i); });
  });
  for (Tensor& tensor : followed.tensors) tensor.name = copy.prefixes.to_entry(tensor.name);
  for (SourceTensor& origin : followed.origins) origin.name = copy.prefixes.to_entry(origin.name);
  const ValueId node = add_state_dict(builder, followed, copy.node, path + "/");
  for (const Weight& other : copy.others) tree.set(node, other.name, other.value);
  return node;
}

}  // namespace regraft
