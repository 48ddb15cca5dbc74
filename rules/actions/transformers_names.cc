// The action that goes between transformers' saved and loaded names.

#include "rules/actions/context.h"
#include "rules/actions/name_sets.h"

namespace regraft {
namespace {

void lower_transformers_names(ActionContext& context) {
  const Args args = context.rule_args();
  const std::string to = args.text("to");
  std::vector<Item> items;
  for (const Item& item : context.items()) {
    if (is_of_an_input(item)) {
      context.pass(item);
    } else {
      items.push_back(item);
    }
  }
  const ModelNames model(args.scope().value_of("config").data());
  items = to == "saved" ? as_saved(context.graph(), model, items)
                        : results_of(convert_names(context.graph(), model, NameSet::loaded, items));
  for (Item& item : items) {
    if (is_converted(item)) {
      context.emit(std::move(item), to);
    } else {
      context.pass(std::move(item));
    }
  }
}

}  // namespace

Action transformers_names_action() {
  return {.name = kNamesAction,
          .help = "Goes between the names that transformers saves and those that it loads.",
          .keys = {{"to", Kind::choice, kRequired, "The set of names.", {"loaded", "saved"}}},
          .shorthand = "to",
          .all = lower_transformers_names,
          .selects = Action::Selects::names};
}

}  // namespace regraft
