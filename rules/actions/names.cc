#include "rules/actions/context.h"

namespace regraft {
namespace {

void lower_rename(ActionContext& context, const Item& item, const Args& /*args*/) {
  Item result = item;
  result.tensor.name = context.name(item, "rename");
  if (result.tensor.name == item.tensor.name) {
    context.pass(std::move(result));
  } else {
    context.emit(std::move(result));
  }
}

void lower_drop(ActionContext& context) {
  for (const Item& item : context.items()) context.drop(item);
}

void lower_only(ActionContext& context) {
  // A dead rule is error enough, without every tensor going missing too.
  if (!context.items().empty() || context.is_optional()) context.drop_unselected();
  for (const Item& item : context.items()) context.pass(item);
}

void lower_copy(ActionContext& context, const Item& item, const Args& /*args*/) {
  Item result = item;
  result.tensor.name = context.name(item, "copy");
  result.tensor.identity = context.workspace().arena.fresh_identity();
  context.emit(std::move(result));
}

void lower_tie(ActionContext& context, const Item& item, const Args& /*args*/) {
  Item result = item;
  result.tensor.name = context.name(item, "tie");
  context.emit(std::move(result));
}

int64_t count_both(const ActionContext& /*context*/, const Item& /*item*/, const Args& /*args*/) {
  return 2;
}

}  // namespace

std::vector<Action> name_actions() {
  const auto row = [](std::string_view name, Kind kind, decltype(Action::each) each,
                      decltype(Action::all) all, std::string_view help,
                      bool keeps_original = false) {
    Action action{name, help, {{name, kind, kRequired, help}}, name,
                  each, all,  Action::Selects::names,          keeps_original};
    if (keeps_original) action.result_count = count_both;
    return action;
  };
  return {
      row("rename", Kind::name, lower_rename, nullptr,
          "Replaces the matched text. A table is one rename a line."),
      row("drop", Kind::yes, nullptr, lower_drop, "Removes what is selected."),
      row("only", Kind::yes, nullptr, lower_only, "Removes everything else."),
      row("copy", Kind::name, lower_copy, nullptr, "Adds an independent copy under a new name.",
          true),
      row("tie", Kind::name, lower_tie, nullptr, "Adds a second name for the same tensor.", true),
      transformers_names_action(),
      merge_lora_action(),
  };
}

}  // namespace regraft
