// The action that goes between transformers' saved and loaded names.

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "rules/actions/context.h"
#include "rules/actions/name_sets.h"

namespace regraft {

// How the source's tensors became the loaded ones that an adapter needs.
struct NameBridge {
  explicit NameBridge(const Json& config) : model(config) {}
  ModelNames model;
  std::vector<Conversion> conversions;
};

namespace {

bool is_of_an_input(const Item& item) {
  const size_t colon = item.tensor.name.find(':');
  return colon != std::string::npos && !parse_digits(item.tensor.name.substr(0, colon));
}

std::vector<Item> as_saved(Graph& graph, const ModelNames& model, std::vector<Item> items) {
  // Some may have their saved names already.
  items = results_of(convert_names(graph, model, NameSet::loaded, items));
  std::vector<Item> saved = results_of(convert_names(graph, model, NameSet::saved, items));
  std::unordered_set<std::string> loadable;
  for (const Item& item : results_of(convert_names(graph, model, NameSet::loaded, saved)))
    loadable.insert(item.tensor.name);
  for (const Item& item : items) {
    if (loadable.contains(item.tensor.name)) continue;
    reject(fmt::format("transformers saves {} of {} under a name that it does not load",
                       item.tensor.name, model.title()),
           "keep the loaded names, which from_pretrained takes too");
  }
  return saved;
}

// The name of the weight that an adapter's tensor changes or replaces, and what follows its layer.
std::pair<std::string, std::string> adapted_weight(const std::string& name) {
  const size_t start = name.find(':') + 1;
  const size_t end = name.find(".lora_");
  if (end == std::string::npos) return {name.substr(start), ""};
  return {name.substr(start, end - start) + ".weight", name.substr(end)};
}

// Gives both the loaded names, if more of the adapter's then fit.
void load_for_adapter(Workspace& workspace, std::vector<Item>& items, std::vector<Item>& adapter) {
  const auto misfits = [](const std::vector<Item>& base, const std::vector<Item>& others) {
    std::unordered_set<std::string_view> names;
    for (const Item& item : base) names.insert(item.tensor.name);
    return std::ranges::count_if(others, [&](const Item& item) {
      return !names.contains(adapted_weight(item.tensor.name).first);
    });
  };
  const int64_t before = misfits(items, adapter);
  std::shared_ptr<NameBridge> bridge;
  // The base need not be a model of transformers. What does not fit is reported later.
  Diagnostics unknown;
  const auto open = [&] { bridge = std::make_shared<NameBridge>(workspace.quantized.config()); };
  if (before == 0 || !attempt(unknown, open)) return;
  bridge->conversions = convert_names(workspace.arena.graph, bridge->model, NameSet::loaded, items);
  std::vector<Item> loaded = results_of(bridge->conversions);
  if (std::ranges::none_of(loaded, is_converted)) return;

  // An adapter from an older release has older names.
  std::vector<Item> renamed = adapter;
  std::vector<std::string> weights;
  weights.reserve(adapter.size());
  for (const Item& item : adapter) weights.push_back(adapted_weight(item.tensor.name).first);
  const std::vector<NameRoute> routes = bridge->model.routes(weights, NameSet::loaded);
  for (size_t i = 0; i < routes.size(); ++i) {
    std::string& name = renamed[i].tensor.name;
    const std::string& weight = routes[i].names[0];
    const std::string ending = adapted_weight(name).second;
    if (routes[i].step || !(ending.empty() || weight.ends_with(".weight"))) continue;
    name = fmt::format("{}{}{}", name.substr(0, name.find(':') + 1),
                       ending.empty() ? weight : weight.substr(0, weight.rfind('.')), ending);
  }
  if (misfits(loaded, renamed) >= before) return;
  items = std::move(loaded);
  adapter = std::move(renamed);
  workspace.name_bridge = std::move(bridge);
}

// What no rule has changed is the source's tensor again, with no history. Returns the others.
std::vector<Item> as_in_source(ActionContext& context, const NameBridge& bridge,
                               const std::vector<Item>& items) {
  std::map<std::string_view, const Item*> left;
  for (const Item& item : items) left.emplace(item.tensor.name, &item);
  std::vector<Item> changed;
  for (const Conversion& conversion : bridge.conversions) {
    std::vector<const Item*> now;
    std::vector<const Lineage*> lineages;
    std::vector<Expr> values;
    bool is_same = true;
    for (const Item& result : conversion.results) {
      const auto found = left.extract(result.tensor.name);
      if (!found) reject(result.tensor.name + " is gone, so the source's names cannot be restored");
      const Tensor& tensor = now.emplace_back(found.mapped())->tensor;
      lineages.push_back(&tensor.lineage);
      values.push_back(tensor.value);
      is_same &= tensor.value == result.tensor.value && !tensor.failed;
    }
    if (is_same) {
      for (const Item& source : conversion.sources | std::views::join)
        context.pass({source.tensor, now[0]->found, now[0]->place});
      continue;
    }
    for (const Tensor& source : convert_back(context.graph(), bridge.model, conversion, values)) {
      Tensor& tensor = changed.emplace_back(*now[0]).tensor;
      std::tie(tensor.name, tensor.value) = std::pair(source.name, source.value);
      tensor.lineage = join_lineages(lineages);
    }
  }
  std::vector<Item> added;
  for (const auto& [name, item] : left) added.push_back(*item);
  std::ranges::move(as_saved(context.graph(), bridge.model, added), std::back_inserter(changed));
  return changed;
}

void lower_transformers_names(ActionContext& context) {
  const Args args = context.rule_args();
  const std::string to = args.text("to");
  std::vector<Item> items;
  std::vector<Item> adapter;
  for (const Item& item : context.items()) {
    if (!is_of_an_input(item)) {
      items.push_back(item);
    } else if (args.has("for") && item.tensor.name.starts_with(args.text("for") + ':')) {
      adapter.push_back(item);
    } else {
      context.pass(item);
    }
  }
  if (args.has("for") && to != "loaded") reject_recipe("`for` goes only with `to: loaded`");
  if (args.has("for")) {
    load_for_adapter(context.workspace(), items, adapter);
  } else if (to != "source") {
    const ModelNames model(args.scope().value_of("config").data());
    items = to == "saved"
                ? as_saved(context.graph(), model, items)
                : results_of(convert_names(context.graph(), model, NameSet::loaded, items));
  } else if (const auto bridge = std::exchange(context.workspace().name_bridge, nullptr)) {
    items = as_in_source(context, *bridge, items);
  }
  std::ranges::move(adapter, std::back_inserter(items));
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
          .keys = {{"to",
                    Kind::choice,
                    kRequired,
                    "The set of names. `source` undoes what `for` has done.",
                    {"loaded", "saved", "source"}},
                   {"for", Kind::text, kUnset,
                    "An input that is an adapter. Names change only if its own then fit better."}},
          .shorthand = "to",
          .all = lower_transformers_names,
          .selects = Action::Selects::names};
}

}  // namespace regraft
