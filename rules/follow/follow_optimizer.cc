#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>

#include "engine/checkpoint/plain_data.h"
#include "engine/core/yaml.h"
#include "engine/plan/substitute.h"
#include "rules/follow/optimizer.h"

namespace regraft {
namespace {

// A pattern for the names in `held` and none in `others`, by the shortest prefixes that do it.
std::string pattern_for(const std::vector<std::string>& held,
                        const std::vector<std::string>& others) {
  if (others.empty()) return ".";
  std::unordered_set<std::string_view> shared;
  for (std::string_view name : others) {
    while (shared.insert(name).second) name = module_of(name);
  }
  std::set<std::string> choices;
  for (std::string_view name : held) {
    while (!shared.contains(module_of(name))) name = module_of(name);
    choices.insert(RE2::QuoteMeta(std::string(name)));
  }
  return fmt::format(R"(^({})(\.|$))", fmt::join(choices, "|"));
}

class OptimizerFollower {
 public:
  OptimizerFollower(const FollowContext& context, const Optimizer& optimizer,
                    const FollowItem& item, const std::string& path)
      : context_(context),
        tree_(context.tree()),
        optimizer_(optimizer),
        item_(item),
        path_(path),
        names_(name_slots(context, optimizer, item, path)) {
    for (size_t i = 0; i < names_.parameters.size(); ++i)
      slots_.emplace(names_.parameters[i]->value, &optimizer.slots[i]);
    for (const SourceTensor* old : context.parameters.before) old_by_name_.emplace(old->name, old);
  }

  FollowedOptimizer run() {
    followed_.before = names_.parameters;
    followed_.old_group_count = optimizer_.groups.size();
    std::vector<const Tensor*> trained = context_.parameters.after;
    std::erase_if(trained, [&](const Tensor* parameter) { return !is_trained(*parameter); });
    put_in_order(trained);
    for (size_t group = 0; !item_.has_group_for_each && group < optimizer_.groups.size(); ++group) {
      followed_.old_groups.push_back(group);
      followed_.after.emplace_back();
    }
    for (const Tensor* parameter : trained) {
      if (item_.has_group_for_each) {
        followed_.old_groups.push_back(group_to_copy(*parameter));
        followed_.after.push_back({parameter});
      } else {
        followed_.after[group_of(*parameter)].push_back(parameter);
      }
    }
    write();
    warn_of_doubts(trained);
    if (!item_.has_group_for_each) warn_of_regrouping();
    if (names_.is_assumed) {
      warn(path_ + " names no parameters, so it is taken to hold them in the model's order",
           optimizer_.groups.size() == 1 ? groups_advice(trained)
                                         : "if that is right, add `allow: [assumed-order]`");
    }
    return std::move(followed_);
  }

 private:
  void warn(std::string message, std::string help) const {
    context_.warn(Code::assumed_order, std::move(message), item_.span, std::move(help));
  }

  void warn_of_doubts(const std::vector<const Tensor*>& trained) const {
    const bool is_by_position = !optimizer_.keyed_by_name && !context_.options.is_loaded_by_name;
    const bool has_one_each =
        optimizer_.groups.size() > 1 && optimizer_.groups.size() == optimizer_.slots.size();
    if (is_by_position && has_one_each && !item_.has_group_for_each && !names_.group_of &&
        !context_.changes.parameter_order.empty()) {
      warn(path_ + " has a group for each parameter, and they are taken to stay as they are",
           "say `groups: each`, or give a pattern for each group");
    }
    const LoadedCheckpoint* target = context_.options.target;
    // A saved state dict does not mark its buffers.
    std::unordered_set<std::string_view> unmarked;
    for (const Weight& weight : target && target->checkpoint->has_data
                                    ? std::span(target->weights.items)
                                    : std::span<const Weight>()) {
      const auto* tensor = target->checkpoint->tree.get<value::Tensor>(weight.value);
      if (tensor && !tensor->parameter && !weight.name.ends_with("weight") &&
          !weight.name.ends_with("bias"))
        unmarked.insert(weight.name);
    }
    for (const Tensor* parameter : trained) {
      if (context_.options.is_loaded_by_name || !slots_of(*parameter).empty()) continue;
      if (!sources_of(*parameter).empty() && optimizer_.has_names) {
        warn(fmt::format("{} did not hold {}, but `groups` picks it", path_, parameter->name),
             "if it is a buffer or frozen, narrow the pattern");
      } else if (sources_of(*parameter).empty() && unmarked.contains(parameter->name)) {
        warn(fmt::format("the new {} is taken to be a parameter of {}, and no buffer",
                         parameter->name, path_),
             "as the target, give a description made from the model's code");
      }
    }
  }

  // A pattern that names a parameter's old name alone passes it on to a later, wider pattern.
  void warn_of_regrouping() const {
    for (size_t group = 0; group < followed_.after.size(); ++group) {
      for (const Tensor* parameter : followed_.after[group]) {
        const std::vector<const Optimizer::Slot*> slots = slots_of(*parameter);
        if (slots.empty() || std::ranges::count(slots, group, &Optimizer::Slot::group) > 0)
          continue;
        warn(fmt::format(
                 "in {}, {} moves from parameter group {} to {}, and takes its learning rate",
                 path_, parameter->name, slots[0]->group, group),
             "make each pattern of `groups` match both the old and the new names");
        return;
      }
    }
  }

  std::string groups_advice(const std::vector<const Tensor*>& trained) const {
    std::vector<std::string> held;
    std::vector<std::string> others;
    const std::unordered_set<const Tensor*> is_held(trained.begin(), trained.end());
    for (const SourceTensor* old : context_.parameters.before)
      (slots_.contains(old->value) ? held : others).push_back(old->name);
    for (const Tensor* fresh : context_.parameters.after)
      (is_held.contains(fresh) ? held : others).push_back(fresh->name);
    return fmt::format("say so with `groups: [{}]` in its item of `follow`",
                       yaml_string(pattern_for(held, others)));
  }

  // The old parameters that this one is made of, or else stands in the place of.
  std::vector<Expr> sources_of(const Tensor& parameter) const {
    std::vector<Expr> sources = value_reads_of(parameter.value);
    std::erase_if(sources, [&](Expr read) { return !slots_.contains(read); });
    if (!sources.empty()) return sources;
    for (const int index : parameter.lineage.origin_list()) {
      if (context_.result.origins[index].node)
        sources.push_back(context_.result.origins[index].value);
    }
    const auto namesake = old_by_name_.find(parameter.name);
    if (sources.empty() && namesake != old_by_name_.end() &&
        !context_.changes.is_renamed[context_.index_of(namesake->second)]) {
      sources.push_back(namesake->second->value);
    }
    return sources;
  }

  std::vector<const Optimizer::Slot*> slots_of(const Tensor& parameter) const {
    std::vector<const Optimizer::Slot*> slots;
    for (const Expr source : sources_of(parameter)) {
      if (slots_.contains(source)) slots.push_back(slots_.at(source));
    }
    return slots;
  }

  bool is_trained(const Tensor& parameter) const {
    if (!slots_of(parameter).empty()) return true;
    if (!item_.groups.empty()) return names_.group_of(parameter.name, parameter.value).has_value();
    if (!sources_of(parameter).empty()) return false;
    if (!names_.is_assumed && slots_.size() < context_.parameters.before.size()) {
      warn(fmt::format("{} holds only some parameters, and is taken to hold the new {}", path_,
                       parameter.name),
           "say which it holds with `groups` in its item of `follow`");
    }
    return true;
  }

  size_t group_of(const Tensor& parameter) const {
    if (names_.group_of) {
      if (const auto group = names_.group_of(parameter.name, parameter.value)) return *group;
      reject_state(fmt::format("no pattern of `groups` matches the new name {}", parameter.name),
                   "the patterns hold for the output too: widen one");
    }
    if (optimizer_.groups.size() == 1) return 0;
    const std::vector<const Optimizer::Slot*> slots = slots_of(parameter);
    const auto is_elsewhere = [&](const Optimizer::Slot* slot) {
      return slot->group != slots[0]->group;
    };
    if (slots.empty() || std::ranges::any_of(slots, is_elsewhere)) {
      reject_state(fmt::format("the parameter group of {} is not known", parameter.name),
                   "list a pattern for each group under `groups`, or say `groups: each`, in its "
                   "item of `follow`");
    }
    return slots[0]->group;
  }

  // A new parameter's group gets the settings of the old ones that are most like it.
  size_t group_to_copy(const Tensor& parameter) const {
    std::vector<const Optimizer::Slot*> alike = slots_of(parameter);
    const auto last_segment = [](const std::string& name) {
      return name.substr(name.rfind('.') + 1);
    };
    for (int likeness = 2; alike.empty() && likeness >= 0; --likeness) {
      for (const SourceTensor* old : names_.parameters) {
        const bool has_its_rank = old->value->shape.size() == parameter.value->shape.size();
        const bool has_its_name = last_segment(old->name) == last_segment(parameter.name);
        if ((likeness < 1 || has_its_rank) && (likeness < 2 || has_its_name))
          alike.push_back(slots_.at(old->value));
      }
    }
    if (alike.empty())
      reject_state("it has no group whose settings a new one could take", "drop it");
    const auto settings = [&](const Optimizer::Slot* slot) {
      Json table = plain_data(context_.builder.output, optimizer_.groups[slot->group]);
      for (const char* key : {"params", "param_names"}) table.erase(key);
      return table;
    };
    const auto differs = [&](const Optimizer::Slot* slot) {
      return settings(slot) != settings(alike[0]);
    };
    if (std::ranges::any_of(std::span(alike).subspan(1), differs)) {
      warn(fmt::format("in {}, {} takes the learning rate and other settings of {}, though others "
                       "like it differ",
                       path_, parameter.name,
                       names_.parameters[alike[0] - optimizer_.slots.data()]->name),
           "if that is not right, set them after loading");
    }
    return alike[0]->group;
  }

  // Whether each group lists its parameters as the old model does.
  bool has_model_order() const {
    for (size_t i = 1; i < names_.parameters.size(); ++i) {
      const bool is_same_group =
          item_.has_group_for_each || optimizer_.slots[i].group == optimizer_.slots[i - 1].group;
      if (is_same_group && names_.parameters[i] < names_.parameters[i - 1]) return false;
    }
    return true;
  }

  void put_in_order(std::vector<const Tensor*>& trained) const {
    if (item_.is_sorted) {
      std::ranges::sort(trained, {}, &Tensor::name);
      return;
    }
    // These are loaded by name.
    if (optimizer_.keyed_by_name || context_.options.is_loaded_by_name) return;
    const bool keeps_order = context_.changes.parameter_order.empty();
    context_.require_order(false, !optimizer_.has_names || !keeps_order || context_.changes.names);
    if (context_.source.has_order && has_model_order()) {
      if (!context_.parameters.is_order_guessed) return;
      warn(path_ +
               " is loaded by position, and with no target the order of the new parameters is "
               "guessed",
           "give a target: a torch file of the new model, or a description made from its code");
      return;
    }
    const auto old_slot = [&](const Tensor* parameter) {
      const std::vector<const Optimizer::Slot*> slots = slots_of(*parameter);
      return slots.empty() ? SIZE_MAX : static_cast<size_t>(slots[0] - optimizer_.slots.data());
    };
    std::ranges::stable_sort(trained, {}, old_slot);
    if (keeps_order) return;
    warn(path_ + " has an order of its own, so each parameter is taken to stay in its old place",
         "check that against the code that builds the optimizer, and then add `allow: "
         "[assumed-order]`");
  }

  void write() {
    const EntrySpelling spelling(names_.matches, context_.result);
    StateMover mover(context_, optimizer_, slots_, path_, item_.span);
    value::Dict states;
    value::Sequence groups;
    int64_t index = 0;
    for (size_t group = 0; group < followed_.after.size(); ++group) {
      const ValueId node = groups.items.emplace_back(
          tree_.add(tree_[optimizer_.groups[followed_.old_groups[group]]]));
      value::Sequence keys;
      value::Sequence names;
      for (const Tensor* parameter : followed_.after[group]) {
        names.items.push_back(tree_.add(spelling(parameter->name).value_or(parameter->name)));
        keys.items.push_back(optimizer_.keyed_by_name ? names.items.back() : tree_.add(index++));
        if (const auto state = mover.state_of(*parameter, node))
          states.items.emplace_back(keys.items.back(), *state);
      }
      tree_.set(node, "params", tree_.add(std::move(keys)));
      if (tree_.find(node, "param_names"))
        tree_.set(node, "param_names", tree_.add(std::move(names)));
    }
    // An optimizer may keep values of its own there too, such as a count of steps.
    const Items* old_states =
        tree_.items(tree_.find(optimizer_.node, "state").value_or(optimizer_.node));
    for (const auto& [key, state] :
         tree_.find(optimizer_.node, "state") && old_states ? *old_states : Items()) {
      const std::optional<std::string_view> name = tree_.text(key);
      const auto is_its = [&](const Optimizer::Slot& slot) {
        return slot.state == state || slot.name == name;
      };
      if (name && std::ranges::none_of(optimizer_.slots, is_its))
        states.items.emplace_back(key, state);
    }
    tree_.set(optimizer_.node, "state", tree_.add(std::move(states)));
    tree_.set(optimizer_.node, "param_groups", tree_.add(std::move(groups)));
  }

  const FollowContext& context_;
  Tree& tree_;
  const Optimizer& optimizer_;
  const FollowItem& item_;
  const std::string& path_;
  SlotNames names_;
  SlotsByValue slots_;
  std::unordered_map<std::string_view, const SourceTensor*> old_by_name_;
  FollowedOptimizer followed_;
};

}  // namespace

FollowedOptimizer follow_optimizer(const FollowContext& context, const Optimizer& optimizer,
                                   const FollowItem& item, const std::string& path) {
  return OptimizerFollower(context, optimizer, item, path).run();
}

}  // namespace regraft
