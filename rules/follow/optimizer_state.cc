#include <fmt/format.h>

#include <algorithm>

#include "engine/checkpoint/plain_data.h"
#include "engine/core/limits.h"
#include "engine/plan/replay.h"
#include "engine/plan/substitute.h"
#include "engine/plan/trace.h"
#include "rules/follow/optimizer.h"

namespace regraft {
namespace {

constexpr const char* kDropHelp = "drop the optimizer with `output.drop`";

bool holds_tensor(const Tree& tree, ValueId node) {
  std::unordered_set<ValueId> seen = {node};
  for (std::vector<ValueId> pending = {node}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (tree.get<value::Tensor>(next) || numpy_array_shape(tree, next)) return true;
    for_each_child(tree[next], [&](ValueId child) {
      if (seen.insert(child).second) pending.push_back(child);
    });
  }
  return false;
}

}  // namespace

struct StateMover::Move {
  const Tensor& parameter;
  ValueId group;
  Expr first;  // The first old parameter in it. What is not moved is taken from that one's state.
  bool is_in_place;
  bool has_padded = false;
  int64_t values_left = kMaxListItems;
};

StateMover::StateMover(const FollowContext& context, const Optimizer& optimizer,
                       const SlotsByValue& slots, const std::string& path, const Span& span)
    : context_(context), optimizer_(optimizer), slots_(slots), path_(path), span_(span) {}

std::optional<ValueId> StateMover::state_of(const Tensor& parameter, ValueId group) {
  Members members;
  Expr first = nullptr;
  for (const Expr read : value_reads_of(parameter.value)) {
    if (!slots_.contains(read) || !slots_.at(read)->state) continue;
    members.emplace(read, *slots_.at(read)->state);
    if (!first) first = read;
  }
  const auto itself = [&](Expr read) { return members.contains(read) ? read : nullptr; };
  if (!first || !Replay(context_.builder.graph(), itself)(parameter.value))
    return fresh_state(parameter, group);
  check_can_move(parameter, first);
  Move how{parameter, group, first, stays_in_place(parameter.value, first)};
  const ValueId state = move(how, members, "", 0);
  if (how.has_padded) {
    context_.warn(Code::padded_state,
                  fmt::format("in {}, the state of {} is padded", path_, parameter.name), span_,
                  "the new elements will take large first steps; a warm-up softens that",
                  parameter.name);
  }
  return state;
}

// A square matrix has the shape of its own preconditioners, so shapes cannot tell those apart.
void StateMover::check_can_move(const Tensor& parameter, Expr first) const {
  const Tree& tree = context_.tree();
  const Shape& shape = first->shape;
  const bool is_square = std::ranges::any_of(
      shape, [&](int64_t size) { return size > 1 && std::ranges::count(shape, size) > 1; });
  for (const auto& [key, item] : *tree.items(*slots_.at(first)->state)) {
    const std::string name = tree.key_text(key).value_or("?");
    if (state_kind(name) == StateKind::flat &&
        (!context_.changes.parameter_order.empty() ||
         context_.changes.of_any >= WeightChanges::Kind::layout)) {
      reject_state("its history runs through all the parameters, so it cannot move with some",
                   kDropHelp);
    }
    const std::vector<ValueId>* list = tree.elements(item);
    if (!is_square || !list || list->size() != shape.size() || !holds_tensor(tree, item) ||
        stays_in_place(parameter.value, first))
      continue;
    reject_state(
        fmt::format("the {} of {} may hold a matrix for each axis, so it cannot move with it", name,
                    parameter.name),
        kDropHelp);
  }
}

// `members` are the values at one place in the state of each old parameter.
ValueId StateMover::move(Move& how, const Members& members, const std::string& key, int depth) {
  constexpr int kMaxStateDepth = 8;
  Tree& tree = context_.tree();
  const ValueId node = members.at(how.first);
  // Each parameter gets tensors of its own, since the optimizer changes them in place.
  if (context_.builder.value_of(node)) {
    return context_.builder.add_node(move_tensor(how, members, key),
                                     fmt::format("{}/{}/{}", path_, how.parameter.name, key));
  }
  const bool is_open = depth < kMaxStateDepth && --how.values_left > 0;
  if (is_open && tree.items(node)) {
    const ValueId copy = tree.add(tree[node]);
    for (auto& [name, item] : *tree.items(copy)) {
      const std::string text = tree.key_text(name).value_or("?");
      Members inner = {{how.first, item}};
      for (const auto& [read, map] : members) {
        if (const std::optional<ValueId> found = tree.find(map, text)) inner.emplace(read, *found);
      }
      item = move(how, inner, text, depth + 1);
    }
    return copy;
  }
  if (is_open && tree.elements(node)) {
    value::Sequence copy = *tree.get<value::Sequence>(node);
    for (size_t i = 0; i < copy.items.size(); ++i) {
      Members inner;
      for (const auto& [read, list] : members) {
        if (tree.elements(list) && i < tree.elements(list)->size())
          inner.emplace(read, (*tree.elements(list))[i]);
      }
      copy.items[i] = move(how, inner, key, depth + 1);
    }
    return tree.add(std::move(copy));
  }
  if (how.is_in_place || !holds_tensor(tree, node)) return node;
  reject_state(fmt::format("the {} of {} is an object whose tensors cannot be moved", key,
                           how.parameter.name),
               kDropHelp);
}

Expr StateMover::move_tensor(Move& how, const Members& members, const std::string& key) {
  const Expr value = context_.builder.value_of(members.at(how.first));
  const StateKind kind = state_kind(key);
  if (how.is_in_place || kind == StateKind::scalar || kind == StateKind::table) return value;
  if (kind == StateKind::factored || value->shape != how.first->shape) {
    if (kind != StateKind::factored && element_count(value->shape) == 1) return value;
    reject_state(
        fmt::format("the {} {} of {} has not the parameter's shape, so it cannot move with it", key,
                    shape_text(value->shape), how.parameter.name),
        kDropHelp);
  }
  const auto stand_in = [&](Expr read) -> Expr {
    const Expr state =
        members.contains(read) ? context_.builder.value_of(members.at(read)) : nullptr;
    return state && state->shape == read->shape ? state : nullptr;
  };
  Replay replay(context_.builder.graph(), stand_in,
                initial_state(context_.tree(), how.group, key).value_or(0));
  const Expr moved = replay(how.parameter.value);
  if (kind == StateKind::weights && replay.has_padded())
    return master_weights(how.parameter, key, value->dtype);
  how.has_padded |= replay.has_padded();
  return moved;
}

Expr StateMover::master_weights(const Tensor& parameter, const std::string& key, DType dtype) {
  const auto [masters, is_new] = masters_.try_emplace(key);
  if (is_new) {
    std::unordered_map<int, ValueId> nodes;
    for (const SourceTensor& origin : context_.result.origins) {
      const auto slot = slots_.find(origin.value);
      if (slot == slots_.end() || !slot->second->state) continue;
      const std::optional<ValueId> node = context_.tree().find(*slot->second->state, key);
      const Expr value = node ? context_.builder.value_of(*node) : nullptr;
      if (value && value->shape == origin.value->shape)
        nodes.emplace(context_.index_of(&origin), *node);
    }
    for (const Tensor& tensor : context_.transform(nodes, path_).tensors)
      masters->second.emplace(tensor.name, tensor.value);
  }
  const Expr value = masters->second[parameter.name];
  // A cast in the recipe is for the weights. Their masters keep their precision.
  return context_.builder.graph().cast(without_casts(value ? value : parameter.value), dtype);
}

// Most optimizers make a parameter's state at its first step. But dcp.load fails on any key that is
// absent, and master weights are worth keeping.
std::optional<ValueId> StateMover::fresh_state(const Tensor& parameter, ValueId group) {
  Tree& tree = context_.tree();
  const auto has_state = [](const Optimizer::Slot& slot) { return slot.state.has_value(); };
  const auto tells_shapes = [&](const Optimizer::Slot& slot) {
    return slot.shape && !slot.shape->empty();
  };
  auto sample = std::ranges::find_if(optimizer_.slots, tells_shapes);
  if (sample == optimizer_.slots.end()) sample = std::ranges::find_if(optimizer_.slots, has_state);
  if (sample == optimizer_.slots.end()) return std::nullopt;
  // A parameter that had no state, as a frozen one has none, is loaded as it was before.
  const auto own = slots_.find(without_casts(parameter.value));
  if (own != slots_.end() && !own->second->state) return std::nullopt;

  Items items = *tree.items(*sample->state);
  bool is_required = optimizer_.keyed_by_name;
  bool has_masters = false;
  std::optional<std::string> unknown;
  for (const auto& [key, item] : items) {
    const std::string name = tree.key_text(key).value_or("?");
    const bool is_master =
        state_kind(name) == StateKind::weights && context_.builder.value_of(item);
    is_required |= is_state_required(name);
    has_masters |= is_master;
    if (!is_master && !initial_state(tree, group, name) && !tree.get<value::None>(item))
      unknown = name;
  }
  if (unknown && is_required) {
    reject_state(fmt::format("{} starts afresh, and the first value of its {} is not known",
                             parameter.name, *unknown),
                 kDropHelp);
  }
  if (unknown || !(is_required || has_masters)) return std::nullopt;
  for (auto& [key, item] : items) {
    if (tree.get<value::None>(item)) continue;
    const std::string name = *tree.key_text(key);
    const Expr like = context_.builder.value_of(item);
    const std::optional<double> start = initial_state(tree, group, name);
    if (!like) {
      item = tree.get<int64_t>(item) ? tree.add(static_cast<int64_t>(*start)) : tree.add(*start);
      continue;
    }
    const Shape& shape =
        state_kind(name) == StateKind::scalar ? like->shape : parameter.value->shape;
    item = context_.builder.add_node(
        start ? context_.builder.graph().constant(*start, shape, like->dtype)
              : master_weights(parameter, name, like->dtype),
        path_);
  }
  return tree.add(value::Dict{std::move(items)});
}

}  // namespace regraft
