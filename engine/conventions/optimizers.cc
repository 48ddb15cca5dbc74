#include "engine/conventions/optimizers.h"

#include <fmt/format.h>

#include <unordered_map>

#include "engine/checkpoint/plain_data.h"
#include "engine/conventions/pytorch.h"

namespace regraft {
namespace {

constexpr std::string_view kFlatState = "state.";
constexpr std::string_view kFlatGroups = "param_groups.";

bool is_among(std::string_view key, std::initializer_list<std::string_view> keys) {
  return std::ranges::count(keys, key) > 0;
}

// A moment, or else the largest tensor, has the parameter's shape, unless the state is factored.
// bitsandbytes keeps its tensors one level down.
std::optional<Shape> shape_in_state(const Checkpoint& checkpoint, ValueId state, int depth = 0) {
  const Tree& tree = checkpoint.tree;
  std::optional<Shape> shape;
  bool is_factored = false;
  for (const auto& [key, item] : *tree.items(state)) {
    const StateKind kind = state_kind(tree.text(key).value_or(""));
    if (kind == StateKind::flat) return std::nullopt;
    is_factored |= kind == StateKind::factored;
    std::optional<Shape> own;
    if (const auto* tensor = tree.get<value::Tensor>(item))
      own = checkpoint.tensors[tensor->id].shape;
    if (own && is_among(tree.text(key).value_or(""), {"exp_avg", "momentum_buffer", "state2"}))
      return own;
    if (tree.items(item) && depth == 0) own = shape_in_state(checkpoint, item, 1);
    const auto size_of = [](const Shape& each) {
      return std::pair(element_count(each), each.size());
    };
    if (own && kind != StateKind::scalar && kind != StateKind::table &&
        (!shape || size_of(*own) > size_of(*shape)))
      shape = own;
  }
  return is_factored ? std::nullopt : shape;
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

std::optional<ValueId> unflatten_optimizer(Tree& tree, ValueId node) {
  if (!tree.items(node)) return std::nullopt;
  value::Sequence groups;
  value::Dict states;
  std::unordered_map<std::string_view, ValueId> group_by_name;
  std::unordered_map<std::string_view, ValueId> state_by_name;
  for (const auto& [key, item] : *tree.items(node)) {
    const std::string_view text = tree.text(key).value_or("");
    if (text.starts_with(kFlatState)) continue;
    if (!text.starts_with(kFlatGroups)) return std::nullopt;
    const std::string_view name = module_of(text.substr(kFlatGroups.size()));
    if (!group_by_name.contains(name)) {
      const ValueId group = group_by_name[name] =
          groups.items.emplace_back(tree.add(value::Dict{}));
      tree.set(group, "params", tree.add(value::Sequence{{tree.add(std::string(name))}}));
    }
    tree.set(group_by_name[name], text.substr(text.rfind('.') + 1), item);
  }
  if (groups.items.empty()) return std::nullopt;
  for (const auto& [key, item] : *tree.items(node)) {
    if (!tree.text(key)->starts_with(kFlatState)) continue;
    const std::string_view text = tree.text(key)->substr(kFlatState.size());
    std::string_view name = module_of(text);
    while (!name.empty() && !group_by_name.contains(name)) name = module_of(name);
    if (name.empty()) return std::nullopt;
    if (!state_by_name.contains(name)) {
      states.items.emplace_back(tree.add(std::string(name)),
                                state_by_name[name] = tree.add(value::Dict{}));
    }
    tree.set(state_by_name[name], text.substr(name.size() + 1), item);
  }
  const ValueId optimizer = tree.add(value::Dict{});
  tree.set(optimizer, "state", tree.add(std::move(states)));
  tree.set(optimizer, "param_groups", tree.add(std::move(groups)));
  return optimizer;
}

ValueId flatten_optimizer(Tree& tree, ValueId optimizer) {
  value::Dict flat;
  const auto add = [&](std::string_view start, ValueId name, ValueId table) {
    for (const auto& [key, item] : *tree.items(table)) {
      if (tree.text(key) == "params") continue;
      flat.items.emplace_back(
          tree.add(fmt::format("{}{}.{}", start, *tree.text(name), *tree.text(key))), item);
    }
  };
  for (const auto& [name, state] : *tree.items(*tree.find(optimizer, "state")))
    add(kFlatState, name, state);
  for (const ValueId group : *tree.elements(*tree.find(optimizer, "param_groups"))) {
    add(kFlatGroups, tree.elements(*tree.find(group, "params"))->front(), group);
  }
  return tree.add(std::move(flat));
}

StateKind state_kind(std::string_view key) {
  if (is_among(key, {"step", "mu_product", "eta", "mu"})) return StateKind::scalar;
  // Adafactor's, in torch.optim and in transformers.
  if (is_among(key, {"row_var", "col_var"}) || key.ends_with("_row") || key.ends_with("_col")) {
    return StateKind::factored;
  }
  if (key.find("precond") != std::string_view::npos) return StateKind::factored;
  if (key.starts_with("qmap")) return StateKind::table;
  if (key == "func_evals") return StateKind::flat;
  // Then ASGD's average, the schedule-free optimizers' iterate, and Lookahead's slow weights.
  const bool is_master = key.starts_with("master") || is_among(key, {"main_param", "fp32_param"});
  const bool is_copy = is_among(key, {"ax", "z", "slow_buffer", "lookahead_slow_buff"});
  return is_master || is_copy ? StateKind::weights : StateKind::other;
}

std::optional<double> initial_state(const Tree& tree, ValueId group, std::string_view key) {
  const auto setting = [&](std::string_view name) -> std::optional<double> {
    const auto value = plain_scalar(tree, tree.find(group, name).value_or(group));
    return value && value->is_number() ? std::optional(value->get<double>()) : std::nullopt;
  };
  // SGD starts its momentum from the first gradient, which zeros give only without dampening.
  if (key == "momentum_buffer" && setting("dampening").value_or(0) == 0) return 0;
  if (is_among(key, {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "square_avg",
                     "acc_delta", "grad_avg", "prev"})) {
    return 0;
  }
  if (is_among(key, {"mu_product", "mu"})) return 1;
  if (is_among(key, {"eta", "step_size"})) return setting("lr");
  return key == "sum" ? setting("initial_accumulator_value") : std::nullopt;
}

bool is_list_by_group(std::string_view key) {
  return is_among(key,
                  {"base_lrs", "_last_lr", "lr_lambdas", "min_lrs", "max_lrs", "base_momentums",
                   "max_momentums", "base_values", "_last_value", "min_values", "warmup_steps"});
}

}  // namespace regraft
