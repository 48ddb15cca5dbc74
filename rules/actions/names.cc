#include "rules/actions/context.h"

namespace regraft {
namespace {

void lower_rename(ActionContext& step, const Item& item, const Args& /*args*/) {
  Item result = item;
  result.tensor.name = step.name(item, "rename");
  if (result.tensor.name == item.tensor.name) {
    step.pass(std::move(result));
  } else {
    step.emit(std::move(result));
  }
}

void lower_drop(ActionContext& step) {
  for (const Item& item : step.items()) step.drop(item);
}

void lower_only(ActionContext& step) {
  // A dead rule is error enough, without every tensor going missing too.
  if (!step.items().empty() || step.is_optional()) step.drop_unselected();
  for (const Item& item : step.items()) step.pass(item);
}

void lower_copy(ActionContext& step, const Item& item, const Args& /*args*/) {
  Item result = item;
  result.tensor.name = step.name(item, "copy");
  result.tensor.identity = step.workspace().arena.fresh_identity();
  step.emit(std::move(result));
}

void lower_tie(ActionContext& step, const Item& item, const Args& /*args*/) {
  Item result = item;
  result.tensor.name = step.name(item, "tie");
  step.emit(std::move(result));
}

}  // namespace

std::vector<Action> name_actions() {
  const auto row = [](std::string_view name, Kind kind, decltype(Action::each) each,
                      decltype(Action::all) all, std::string_view help,
                      bool keeps_original = false) {
    return Action{name, help, {{name, kind, kRequired, help}}, name,
                  each, all,  Action::Selects::names,          keeps_original};
  };
  return {
      row("rename", Kind::name, lower_rename, nullptr,
          "Replaces the matched text. A table is one rename a line."),
      row("drop", Kind::yes, nullptr, lower_drop, "Removes what is selected."),
      row("only", Kind::yes, nullptr, lower_only, "Removes everything else."),
      row("copy", Kind::name, lower_copy, nullptr, "Adds an independent copy under a new name.",
          true),
      row("tie", Kind::name, lower_tie, nullptr, "Adds a second name for the same tensor.", true),
  };
}

}  // namespace regraft
