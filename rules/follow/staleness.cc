#include <fmt/format.h>

#include <algorithm>

#include "engine/checkpoint/plain_data.h"
#include "engine/conventions/peft.h"
#include "rules/follow/optimizer.h"

namespace regraft {
namespace {

// What is loaded by position is certainly wrong, unless only a guess says that the order changes.
Staleness order_staleness(const FollowContext& context) {
  const Parameters& parameters = context.parameters;
  const bool is_guess =
      parameters.is_order_guessed && parameters.before.size() == parameters.after.size();
  return {is_guess ? Code::maybe_stale : Code::stale_entry, context.changes.parameter_order};
}

// Whether some of the parameters stay whole and in their order, and no new one could join them.
bool keeps_to_itself(const FollowContext& context, const std::vector<const SourceTensor*>& some) {
  std::unordered_set<Expr> held;
  for (const SourceTensor* parameter : some) held.insert(parameter->value);
  std::vector<Expr> now;
  for (const Tensor* parameter : context.parameters.after) {
    for (const int origin : parameter->lineage.origin_list()) {
      const Expr value = context.result.origins[origin].value;
      if (held.contains(value) &&
          (now.empty() || now.back() != value || parameter->lineage.origin_list().size() == 1))
        now.push_back(value);
    }
  }
  return !context.changes.adds && some.size() < context.parameters.before.size() &&
         std::ranges::equal(now, some, {}, {}, &SourceTensor::value);
}

}  // namespace

std::optional<Staleness> optimizer_staleness(const FollowContext& context,
                                             const Optimizer& optimizer,
                                             const std::optional<SlotNames>& named) {
  const WeightChanges& changes = context.changes;
  const bool has_state =
      std::ranges::any_of(optimizer.slots, [](const auto& slot) { return slot.state.has_value(); });
  const std::optional<SlotNames> some = named ? named : match_some_parameters(context, optimizer);
  const bool is_reordered = !changes.parameter_order.empty() &&
                            (!optimizer.keyed_by_name || changes.adds) &&
                            !(some && keeps_to_itself(context, some->parameters));
  if (is_reordered && order_staleness(context).code == Code::stale_entry)
    return order_staleness(context);
  for (const SourceTensor* parameter : some ? some->parameters : context.parameters.before) {
    const int index = context.index_of(parameter);
    const WeightChanges::Kind kind = changes.by_origin[index];
    if (kind == WeightChanges::Kind::dropped)
      return Staleness{Code::stale_entry, parameter->name + " is gone"};
    if (kind == WeightChanges::Kind::layout && has_state) {
      return Staleness{Code::stale_entry, parameter->name + " changes its shape or layout"};
    }
    if (optimizer.has_names && (changes.is_renamed[index] || changes.is_relisted[index])) {
      return Staleness{Code::stale_entry, "it names its parameters, and they are renamed"};
    }
  }
  return is_reordered ? std::optional(order_staleness(context)) : std::nullopt;
}

std::optional<Staleness> copy_staleness(const FollowContext& context, const WeightCopy& copy) {
  const WeightChanges& changes = context.changes;
  auto worst = WeightChanges::Kind::none;
  bool has_old_names = false;
  for (const WeightCopy::Part& part : copy.parts) {
    for (const auto& [origin, node] : part.nodes) {
      worst = std::max(worst, changes.by_origin[origin]);
      has_old_names |=
          !copy.is_positional &&
          (changes.is_renamed[origin] || (part.lists_ties_once && changes.is_relisted[origin]));
    }
  }
  const std::string what =
      copy.is_whole ? "it is a copy of the weights" : "it looks like a copy of some weights";
  if (has_old_names || worst >= WeightChanges::Kind::layout || (copy.is_whole && changes.adds)) {
    return Staleness{copy.is_whole ? Code::stale_entry : Code::maybe_stale,
                     what + ", with their old names and layout"};
  }
  if (copy.is_positional && !changes.parameter_order.empty()) return order_staleness(context);
  if (worst == WeightChanges::Kind::values)
    return Staleness{Code::maybe_stale, what + ", whose values change"};
  return std::nullopt;
}

StaleEvidence::StaleEvidence(const FollowContext& context, WeightChanges::Kind least)
    : checkpoint_(context.builder.output) {
  // A value that covers every parameter, in whatever form, is wrong once they come in another
  // order.
  const bool counts_all =
      least == WeightChanges::Kind::renamed && !context.changes.parameter_order.empty();
  for (const SourceTensor& origin : context.result.origins) {
    if (!origin.node || !origin.value) continue;
    const int64_t count = element_count(origin.value->shape);
    total_elements_ += count;
    const bool is_changed = context.changes.by_origin[context.index_of(&origin)] >= least;
    if (is_changed) modules_.insert(module_of(origin.name));
    if (count <= 1 || !(is_changed || counts_all)) continue;
    by_shape_.emplace(origin.value->shape, origin.name);
    by_count_.emplace(count, origin.name);
  }
}

std::optional<std::string> StaleEvidence::of_tensor(const Shape& shape, DType dtype) const {
  // A random generator's state is a vector of bytes.
  if (by_shape_.empty() || (shape.size() == 1 && dtype == DType::uint8)) return std::nullopt;
  if (const auto found = by_shape_.find(shape); found != by_shape_.end()) {
    return fmt::format("a tensor of the shape of {}, {}", found->second, shape_text(shape));
  }
  if (shape.size() != 1 || !is_floating(dtype)) return std::nullopt;
  // ZeRO pads its flat buffers a little, and gives each rank a part. Short parts are too like a
  // history of losses to count.
  constexpr int64_t kMinPartElements = int64_t{1} << 16;
  const int64_t count = shape[0];
  const bool is_long = count >= by_count_.rbegin()->first || count >= kMinPartElements;
  if (by_count_.contains(count) ||
      (is_long && count <= total_elements_ + (total_elements_ / 16) + 16)) {
    return fmt::format("a flat tensor of {} elements, which may be flattened weights", count);
  }
  return std::nullopt;
}

std::optional<std::string> StaleEvidence::in(ValueId node) const {
  const Tree& tree = checkpoint_.tree;
  std::unordered_set<ValueId> seen = {node};
  for (std::vector<ValueId> pending = {node}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    std::optional<std::string> found;
    if (const auto* tensor = tree.get<value::Tensor>(next)) {
      const TensorInfo& info = checkpoint_.tensors[tensor->id];
      found = of_tensor(info.shape, info.dtype);
    } else if (const std::optional<Shape> shape = numpy_array_shape(tree, next);
               shape && shape->size() > 1) {
      found = of_tensor(*shape, DType::any_float);
    } else if (const auto module = adapted_module(tree.text(next).value_or(""));
               module && modules_.contains(*module)) {
      found = fmt::format("an adapter for {}", *module);
    }
    if (found) return found;
    for_each_child(tree[next], [&](ValueId child) {
      if (seen.insert(child).second) pending.push_back(child);
    });
  }
  return std::nullopt;
}

}  // namespace regraft
