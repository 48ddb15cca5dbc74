#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/transformers.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "rules/follow/optimizer.h"

namespace regraft {
namespace {

using Origins = std::vector<const SourceTensor*>;
using Slots = std::span<const Optimizer::Slot>;

constexpr const char* kGroupsHelp =
    "say which parameters it holds: `follow: [{entry: NAME, groups: [PATTERN, ...], order: "
    "model}]`, "
    "with a pattern for each group, or `groups: each` if every parameter has a group of its own";

constexpr const char* kFrozenHelp =
    "mark each frozen parameter that it lacks as `buffer: true`, in `source.like` and in the "
    "target";

bool slot_fits(const Optimizer::Slot& slot, const SourceTensor& parameter) {
  return !slot.shape || *slot.shape == parameter.value->shape;
}

Slots slots_in_group(const Optimizer& optimizer, size_t group) {
  const auto found = std::ranges::equal_range(optimizer.slots, group, {}, &Optimizer::Slot::group);
  return {found.begin(), found.end()};
}

// Frozen parameters may be missing from the slots. There is just one way to fit if the earliest and
// the latest are the same.
Origins only_fit(Slots slots, Origins candidates, const char* help = kGroupsHelp) {
  const auto earliest_fit = [&](const std::vector<Optimizer::Slot>& wanted) {
    Origins fit;
    for (const SourceTensor* parameter : candidates) {
      if (fit.size() < wanted.size() && slot_fits(wanted[fit.size()], *parameter))
        fit.push_back(parameter);
    }
    return fit;
  };
  Origins earliest = earliest_fit({slots.begin(), slots.end()});
  if (earliest.size() < slots.size()) {
    reject_state("the shapes of its state do not fit the order of the weights", help);
  }
  std::ranges::reverse(candidates);
  const Origins latest = earliest_fit({slots.rbegin(), slots.rend()});
  const auto [one, other] = std::mismatch(earliest.begin(), earliest.end(), latest.rbegin());
  if (one != earliest.end()) {
    reject_state(fmt::format("its state {} could belong to {} or to {}", one - earliest.begin(),
                             (*one)->name, (*other)->name),
                 help);
  }
  return earliest;
}

void name_by_patterns(SlotNames& names, const Optimizer& optimizer, const Origins& candidates) {
  std::vector<Origins> members(optimizer.groups.size());
  for (const SourceTensor* parameter : candidates) {
    if (const auto group = names.group_of(parameter->name, parameter->value))
      members[*group].push_back(parameter);
  }
  for (size_t group = 0; group < members.size(); ++group) {
    const int64_t held = std::ssize(slots_in_group(optimizer, group));
    if (held != std::ssize(members[group])) {
      reject_state(fmt::format("group {} holds {}, but its pattern picks {}", group,
                               counted(held, "parameter"), members[group].size()),
                   "no pattern may pick a frozen parameter that the optimizer lacks, or a buffer");
    }
    names.parameters.insert(names.parameters.end(), members[group].begin(), members[group].end());
  }
  for (size_t i = 0; i < optimizer.slots.size(); ++i) {
    const SourceTensor& parameter = *names.parameters[i];
    if (slot_fits(optimizer.slots[i], parameter)) continue;
    reject_state(fmt::format("its state {} is {}, and would belong to {} {}", i,
                             shape_text(optimizer.slots[i].shape.value_or(Shape())), parameter.name,
                             shape_text(parameter.value->shape)),
                 "check the patterns, and whether `order` is model or sorted");
  }
}

// Trainer's second group holds the parameters without weight decay. Those of nn.LayerNorm are among
// them, but a checkpoint does not say which vectors are such, so both ways are tried.
SlotNames name_trainer_slots(const Optimizer& optimizer, const Origins& candidates) {
  SlotNames names;
  std::vector<bool> fitting;
  for (const bool has_layer_norms : {false, true}) {
    Diagnostics misfit;
    attempt(misfit, [&] {
      Origins parameters;
      for (const size_t group : {0, 1}) {
        Origins members = candidates;
        std::erase_if(members, [&](const SourceTensor* each) {
          return trainer_group(each->name, each->value->shape, has_layer_norms) != group;
        });
        std::ranges::copy(only_fit(slots_in_group(optimizer, group), members),
                          std::back_inserter(parameters));
      }
      const bool disagrees = !fitting.empty() && parameters != names.parameters;
      fitting.push_back(has_layer_norms);
      if (disagrees) fitting.clear();
      names.parameters = parameters;
    });
  }
  if (fitting.empty()) reject_state("its two groups are not those that Trainer makes", kGroupsHelp);
  names.is_assumed = names.parameters.size() < candidates.size();
  names.group_of = [fitting](const std::string& name, Expr value) {
    const size_t group = trainer_group(name, value->shape, fitting.front());
    if (group == trainer_group(name, value->shape, fitting.back())) return group;
    reject_state(fmt::format("whether Trainer decays {} depends on its module's class", name),
                 kGroupsHelp);
  };
  return names;
}

}  // namespace

bool may_train(const Optimizer& optimizer, const Parameters& parameters) {
  std::map<Shape, int64_t> unclaimed;
  for (const SourceTensor* parameter : parameters.before) ++unclaimed[parameter->value->shape];
  int64_t balance = 0;
  for (const Optimizer::Slot& slot : optimizer.slots) {
    if (slot.shape) balance += unclaimed[*slot.shape]-- > 0 ? 1 : -1;
  }
  const auto is_claimed = [](const auto& each) { return each.second <= 0; };
  return balance >= 0 || std::ranges::all_of(unclaimed, is_claimed);
}

std::optional<SlotNames> match_own_names(const FollowContext& context, const Optimizer& optimizer) {
  if (!optimizer.has_names) return std::nullopt;
  WeightIndex::Names own;
  for (const Optimizer::Slot& slot : optimizer.slots)
    own.emplace_back(slot.name.value_or(""), slot.shape);
  std::optional<NameMatches> matches = context.weights.match(own);
  if (!matches || matches->names.size() != own.size()) return std::nullopt;
  SlotNames names{.matches = std::move(*matches)};
  for (const auto& [name, shape] : own) {
    names.parameters.push_back(&context.result.origins[*context.weights.find(names.matches, name)]);
  }
  return names;
}

std::optional<SlotNames> match_some_parameters(const FollowContext& context,
                                               const Optimizer& optimizer) {
  const Origins& all = context.parameters.before;
  if (!context.source.has_order || optimizer.groups.size() != 1 ||
      optimizer.slots.size() >= all.size())
    return std::nullopt;
  std::optional<SlotNames> names;
  Diagnostics misfit;
  attempt(misfit, [&] { names = SlotNames{only_fit(optimizer.slots, all)}; });
  return names;
}

SlotNames name_slots(const FollowContext& context, const Optimizer& optimizer,
                     const FollowItem& item, const std::string& path) {
  const int64_t group_count = std::ssize(optimizer.groups);
  const auto is_alone = [&](const Optimizer::Slot& slot) {
    return slots_in_group(optimizer, slot.group).size() == 1;
  };
  if (item.has_group_for_each && (std::ssize(optimizer.slots) != group_count ||
                                  !std::ranges::all_of(optimizer.slots, is_alone))) {
    reject_state("not every group of it holds exactly one parameter", kGroupsHelp);
  }
  if (!item.groups.empty() && std::ssize(item.groups) != group_count) {
    reject_state(fmt::format("it has {}, but `groups` lists {}",
                             counted(group_count, "parameter group"), item.groups.size()),
                 "give one pattern for each group");
  }
  SlotNames names = match_own_names(context, optimizer).value_or(SlotNames());
  if (!item.groups.empty()) {
    names.group_of = [&item](const std::string& name, Expr) -> std::optional<size_t> {
      for (size_t group = 0; group < item.groups.size(); ++group) {
        if (item.groups[group].occurs_in(name)) return group;
      }
      return std::nullopt;
    };
  }
  if (optimizer.has_names) {
    if (!names.parameters.empty()) return names;
    reject_state(fmt::format("its parameters, such as {}, are not those of these weights",
                             optimizer.slots[0].name.value_or("?")),
                 "follow the optimizer of these weights, and drop or carry any other");
  }
  context.require_order(!item.is_sorted, false);
  Origins candidates = context.parameters.before;
  if (item.is_sorted) std::ranges::sort(candidates, {}, &SourceTensor::name);
  if (names.group_of) {
    name_by_patterns(names, optimizer, candidates);
  } else if (group_count == 1 || item.has_group_for_each) {
    names.parameters =
        only_fit(optimizer.slots, candidates, item.has_group_for_each ? kFrozenHelp : kGroupsHelp);
    names.is_assumed = !item.has_group_for_each || names.parameters.size() < candidates.size();
  } else if (group_count == 2 && path == kOptimizerFile && context.source.file(kTrainerStateFile)) {
    names = name_trainer_slots(optimizer, candidates);
  } else {
    reject_state(fmt::format("it has {} parameter groups, and no names", group_count), kGroupsHelp);
  }
  return names;
}

}  // namespace regraft
