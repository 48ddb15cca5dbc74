
#include <fmt/format.h>

#include <algorithm>

#include "engine/plan/replay.h"
#include "engine/plan/substitute.h"
#include "engine/plan/trace.h"
#include "rules/follow/optimizer.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

class OptimizerFollower {
 public:
  OptimizerFollower(OutputBuilder& builder, const Optimizer& optimizer, const std::string& path,
                    const Grouping& grouping, const MigratedWeights& result,
                    Diagnostics& diagnostics)
      : builder_(builder),
        tree_(builder.tree()),
        optimizer_(optimizer),
        path_(path),
        grouping_(grouping),
        result_(result),
        diagnostics_(diagnostics) {}

  ParameterNames run(bool source_has_order) {
    const Parameters parameters(result_);
    const Naming naming = name_slots(optimizer_, grouping_, result_, parameters, source_has_order);
    for (size_t i = 0; i < naming.parameters.size(); ++i) {
      slots_.emplace(naming.parameters[i]->value, &optimizer_.slots[i]);
    }
    std::vector<std::vector<const Tensor*>> members(optimizer_.groups.size());
    for (const Tensor* parameter : parameters.after) {
      if (const std::optional<size_t> group = group_of(*parameter))
        members[*group].push_back(parameter);
    }
    for (std::vector<const Tensor*>& group : members) put_in_order(group);
    write(members, naming.prefixes);
    if (naming.is_assumed) {
      warn(Code::assumed_order,
           fmt::format("{} names no parameters, so it is taken to hold them in the model's order",
                       path_),
           "say so with `groups: ['.']` in its item of `follow`");
    }
    ParameterNames names(members.size());
    for (size_t group = 0; group < members.size(); ++group) {
      for (const Tensor* parameter : members[group]) names[group].push_back(parameter->name);
    }
    return names;
  }

 private:
  void warn(Code code, std::string message, std::string help,
            std::optional<std::string> tensor = {}) {
    diagnostics_.push_back({Severity::warning, code, std::move(message), grouping_.span,
                            std::move(tensor), std::move(help)});
  }

  // The slots of the old parameters that this one is made of, or stands in the place of.
  std::vector<const Optimizer::Slot*> slots_of(const Tensor& parameter) const {
    std::vector<Expr> sources = reads_of(parameter.value);
    std::erase_if(sources, [&](Expr read) { return !slots_.contains(read); });
    for (size_t i = 0; sources.empty() && i < parameter.lineage.origin_list().size(); ++i) {
      const Expr old = result_.origins[parameter.lineage.origin_list()[i]].value;
      if (slots_.contains(old)) sources.push_back(old);
    }
    std::vector<const Optimizer::Slot*> slots;
    slots.reserve(sources.size());
    for (const Expr source : sources) slots.push_back(slots_.at(source));
    return slots;
  }

  // Empty for a frozen parameter.
  std::optional<size_t> group_of(const Tensor& parameter) const {
    const std::vector<const Optimizer::Slot*> slots = slots_of(parameter);
    if (!grouping_.groups.empty()) {
      const std::optional<size_t> group = grouping_.group_of(parameter.name);
      if (group || slots.empty()) return group;
      reject_state(fmt::format("no pattern of `groups` matches the new name {}", parameter.name),
                   "the patterns hold for the output too: widen one");
    }
    const auto is_of_the_model = [&](int origin) {
      return result_.origins[origin].node.has_value();
    };
    if (slots.empty() && std::ranges::any_of(parameter.lineage.origin_list(), is_of_the_model)) {
      return std::nullopt;
    }
    if (optimizer_.groups.size() == 1) return 0;
    const auto is_elsewhere = [&](const Optimizer::Slot* slot) {
      return slot->group != slots[0]->group;
    };
    if (slots.empty() || std::ranges::any_of(slots, is_elsewhere)) {
      reject_state(fmt::format("the parameter group of {} is not known", parameter.name),
                   "list a pattern for each group under `groups`, in its item of `follow`");
    }
    return slots[0]->group;
  }

  void put_in_order(std::vector<const Tensor*>& group) const {
    if (grouping_.sorted) {
      std::ranges::sort(group, {}, &Tensor::name);
    } else if (!result_.has_order && !optimizer_.keyed_by_name) {
      reject_state("it is loaded by position, and the order of the new parameters is not known",
                   "use a target that has the model's order: a torch file, or a description made "
                   "from the model's code");
    }
  }

  // Null if the parameter starts afresh.
  Expr moved_state(const Tensor& parameter, std::string_view key, bool& has_padded) {
    Replay replay(builder_.graph(), [&](Expr read) -> Expr {
      const auto slot = slots_.find(read);
      if (slot == slots_.end() || !slot->second->state) return nullptr;
      const std::optional<ValueId> item = tree_.find(*slot->second->state, key);
      const Expr state = item ? builder_.value_of(*item) : nullptr;
      return state && state->shape == read->shape ? state : nullptr;
    });
    const Expr moved = replay(parameter.value);
    has_padded = has_padded || replay.has_padded();
    return moved;
  }

  std::optional<ValueId> new_state(const Tensor& parameter) {
    const auto has_state = [&](Expr read) {
      return slots_.contains(read) && slots_.at(read)->state;
    };
    const std::vector<Expr> reads = reads_of(parameter.value);
    const auto first = std::ranges::find_if(reads, has_state);
    const auto itself = [&](Expr read) { return has_state(read) ? read : nullptr; };
    if (first == reads.end() || !Replay(builder_.graph(), itself)(parameter.value)) {
      return optimizer_.keyed_by_name ? zero_state(parameter) : std::nullopt;
    }
    bool has_padded = false;
    Items items = *tree_.items(slots_.at(*first)->state.value());
    for (auto& [key, item] : items) {
      Expr value = builder_.value_of(item);
      if (!value) continue;
      const std::string name(tree_.text(key).value_or(""));
      if (value->shape == (*first)->shape && name != "step") {
        value = moved_state(parameter, name, has_padded);
      } else if (element_count(value->shape) != 1 && !stays_in_place(parameter.value, *first)) {
        reject_state(
            fmt::format("the {} {} of {} has not the parameter's shape, so it cannot move with it",
                        name, shape_text(value->shape), parameter.name),
            "drop the optimizer with `output.drop`");
      }
      item = builder_.add_node(value, fmt::format("{}/{}/{}", path_, parameter.name, name));
    }
    if (has_padded) {
      warn(Code::padded_state,
           fmt::format("in {}, the state of {} is padded with zeros", path_, parameter.name),
           "the new elements will take large first steps; a warm-up softens that", parameter.name);
    }
    return tree_.add(value::Dict{std::move(items)});
  }

  // dcp.load fills a live optimizer, and fails on any key that is absent.
  std::optional<ValueId> zero_state(const Tensor& parameter) {
    const auto sample = std::ranges::find_if(optimizer_.slots, [](const Optimizer::Slot& slot) {
      return slot.state && slot.shape && !slot.shape->empty();
    });
    if (sample == optimizer_.slots.end()) return std::nullopt;
    Items items = *tree_.items(sample->state.value());
    for (auto& [key, item] : items) {
      const Expr like = builder_.value_of(item);
      if (!like && tree_.text(key) == "step") item = tree_.add(int64_t{0});
      if (!like) continue;
      const Shape& shape = like->shape == sample->shape ? parameter.value->shape : like->shape;
      item = builder_.add_node(builder_.graph().constant(int64_t{0}, shape, like->dtype), path_);
    }
    return tree_.add(value::Dict{std::move(items)});
  }

  void write(const std::vector<std::vector<const Tensor*>>& members, const Prefixes& prefixes) {
    Items states;
    value::Sequence groups;
    int64_t index = 0;
    for (size_t group = 0; group < members.size(); ++group) {
      value::Sequence keys;
      value::Sequence names;
      for (const Tensor* parameter : members[group]) {
        names.items.push_back(tree_.add(prefixes.to_entry(parameter->name)));
        keys.items.push_back(optimizer_.keyed_by_name ? names.items.back() : tree_.add(index++));
        if (const auto state = new_state(*parameter))
          states.emplace_back(keys.items.back(), *state);
      }
      const ValueId node = groups.items.emplace_back(tree_.add(tree_[optimizer_.groups[group]]));
      tree_.set(node, "params", tree_.add(std::move(keys)));
      if (tree_.find(node, "param_names"))
        tree_.set(node, "param_names", tree_.add(std::move(names)));
    }
    tree_.set(optimizer_.node, "state", tree_.add(value::Dict{std::move(states)}));
    tree_.set(optimizer_.node, "param_groups", tree_.add(std::move(groups)));
  }

  OutputBuilder& builder_;
  Tree& tree_;
  const Optimizer& optimizer_;
  const std::string& path_;
  const Grouping& grouping_;
  const MigratedWeights& result_;
  Diagnostics& diagnostics_;
  std::unordered_map<Expr, const Optimizer::Slot*> slots_;  // By the old parameter's Read.
};

}  // namespace

ParameterNames follow_optimizer(OutputBuilder& builder, const Optimizer& optimizer,
                                const std::string& path, const Grouping& grouping,
                                const MigratedWeights& result, bool source_has_order,
                                Diagnostics& diagnostics) {
  try {
    return OptimizerFollower(builder, optimizer, path, grouping, result, diagnostics)
        .run(source_has_order);
  } catch (const RecipeError& error) {
    Diagnostic& refusal = diagnostics.emplace_back(error.diagnostic);
    refusal.message = fmt::format("{} cannot follow the weights: {}", path, refusal.message);
    refusal.span = grouping.span;
    return {};
  }
}

}  // namespace regraft
