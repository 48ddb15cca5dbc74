#include "rules/actions/action.h"

#include <algorithm>

namespace regraft {

const std::vector<Action>& all_actions() {
  static const std::vector<Action> table = [] {
    std::vector<Action> all;
    for (const auto family :
         {name_actions, layout_actions, einops_actions, resize_actions, split_actions, join_actions,
          value_actions, compute_actions, initializer_actions, expect_actions, quantize_actions}) {
      std::ranges::move(family(), std::back_inserter(all));
    }
    return all;
  }();
  return table;
}

const Action* find_action(std::string_view name) {
  const auto found = std::ranges::find(all_actions(), name, &Action::name);
  return found == all_actions().end() ? nullptr : &*found;
}

bool makes_names(const ActionCall& call) {
  return std::ranges::any_of(call.arguments.all(), [](const Argument& argument) {
    return argument.key->kind == Kind::name || argument.key->kind == Kind::names;
  });
}

}  // namespace regraft
