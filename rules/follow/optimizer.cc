#include "rules/follow/optimizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "engine/core/text.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

constexpr const char* kGroupsHelp =
    "say which parameters it holds: `follow: [{entry: NAME, groups: [PATTERN, ...], order: "
    "model}]`, "
    "with a pattern for each group";

bool slot_fits(const Optimizer::Slot& slot, const SourceTensor& parameter) {
  return !slot.shape || *slot.shape == parameter.value->shape;
}

Naming by_own_names(const Optimizer& optimizer, const MigratedWeights& result) {
  std::vector<std::string> names;
  names.reserve(optimizer.slots.size());
  for (const Optimizer::Slot& slot : optimizer.slots) names.push_back(slot.name.value_or(""));
  Naming naming{std::vector<const SourceTensor*>(names.size())};
  const auto prefixes =
      match_names(names, result.origins, [&](size_t i, const SourceTensor& weight) {
        naming.parameters[i] = &weight;
        return slot_fits(optimizer.slots[i], weight);
      });
  if (!prefixes) {
    reject_state(
        fmt::format("its parameters ({}) are not all among the weights", list_text(names, 3)),
        "follow the optimizer of these weights, and drop or carry any other");
  }
  naming.prefixes = *prefixes;
  return naming;
}

Naming by_patterns(const Optimizer& optimizer, const Grouping& grouping,
                   const Parameters& parameters) {
  std::vector<std::vector<const SourceTensor*>> members(grouping.groups.size());
  for (const SourceTensor* parameter : parameters.before) {
    if (const auto group = grouping.group_of(parameter->name)) members[*group].push_back(parameter);
  }
  Naming naming;
  for (size_t group = 0; group < members.size(); ++group) {
    const auto held = std::ranges::count(optimizer.slots, group, &Optimizer::Slot::group);
    if (held != std::ssize(members[group])) {
      reject_state(fmt::format("group {} holds {}, but its pattern picks {}", group,
                               counted(held, "parameter"), members[group].size()),
                   "no pattern may pick a frozen parameter that the optimizer lacks, or a buffer");
    }
    if (grouping.sorted) std::ranges::sort(members[group], {}, &SourceTensor::name);
    naming.parameters.insert(naming.parameters.end(), members[group].begin(), members[group].end());
  }
  for (size_t i = 0; i < optimizer.slots.size(); ++i) {
    const SourceTensor& parameter = *naming.parameters[i];
    if (slot_fits(optimizer.slots[i], parameter)) continue;
    reject_state(fmt::format("its state {} is {}, and would belong to {} {}", i,
                             shape_text(optimizer.slots[i].shape.value_or(Shape())), parameter.name,
                             shape_text(parameter.value->shape)),
                 "check the patterns, and whether `order` is model or sorted");
  }
  return naming;
}

// There is just one way to fit if the earliest and the latest are the same.
Naming by_shapes(const Optimizer& optimizer, std::vector<const SourceTensor*> candidates) {
  const auto earliest_fit = [&](const std::vector<Optimizer::Slot>& slots) {
    std::vector<const SourceTensor*> fit;
    for (const SourceTensor* parameter : candidates) {
      if (fit.size() < slots.size() && slot_fits(slots[fit.size()], *parameter))
        fit.push_back(parameter);
    }
    return fit;
  };
  const std::vector<const SourceTensor*> earliest = earliest_fit(optimizer.slots);
  if (earliest.size() < optimizer.slots.size()) {
    reject_state("the shapes of its state do not fit the order of the weights", kGroupsHelp);
  }
  std::ranges::reverse(candidates);
  const std::vector<const SourceTensor*> latest =
      earliest_fit({optimizer.slots.rbegin(), optimizer.slots.rend()});
  const auto [one, other] = std::mismatch(earliest.begin(), earliest.end(), latest.rbegin());
  if (one != earliest.end()) {
    reject_state(fmt::format("its state {} could belong to {} or to {}", one - earliest.begin(),
                             (*one)->name, (*other)->name),
                 kGroupsHelp);
  }
  return {.parameters = earliest, .is_assumed = true};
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

std::optional<size_t> Grouping::group_of(const std::string& name) const {
  for (size_t group = 0; group < groups.size(); ++group) {
    if (groups[group].occurs_in(name)) return group;
  }
  return std::nullopt;
}

Naming name_slots(const Optimizer& optimizer, const Grouping& grouping,
                  const MigratedWeights& result, const Parameters& parameters,
                  bool source_has_order) {
  if (!grouping.groups.empty() && grouping.groups.size() != optimizer.groups.size()) {
    reject_state(fmt::format("it has {}, but `groups` lists {}",
                             counted(std::ssize(optimizer.groups), "parameter group"),
                             grouping.groups.size()),
                 "give one pattern for each group");
  }
  if (optimizer.has_names) return by_own_names(optimizer, result);
  if (!source_has_order && !grouping.sorted) {
    reject_state(
        "it knows its parameters by position, and the source's format has lost their order",
        "give `source.like` a description made from the model's code, which has the order");
  }
  if (!grouping.groups.empty()) return by_patterns(optimizer, grouping, parameters);
  if (optimizer.groups.size() != 1) {
    reject_state(fmt::format("it has {} parameter groups, and no names", optimizer.groups.size()),
                 kGroupsHelp);
  }
  std::vector<const SourceTensor*> candidates = parameters.before;
  if (grouping.sorted) std::ranges::sort(candidates, {}, &SourceTensor::name);
  return by_shapes(optimizer, std::move(candidates));
}

void reject_state(std::string message, std::string help) {
  reject(std::move(message), std::move(help), {}, Code::ambiguous_state);
}

}  // namespace regraft
