#include "rules/follow/loaded_view.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "engine/conventions/transformers.h"
#include "engine/plan/substitute.h"
#include "rules/actions/loaded_model.h"

namespace regraft {
namespace {

// One of the two models, in its loaded names. One that the table lacks stays as it is.
struct LoadedSide : LoadedModel {
  LoadedSide(Graph& graph, const Json& its_config, const std::vector<Item>& stored)
      : LoadedModel(graph, its_config, stored, true) {
    if (!refusals.empty()) throw RecipeError(refusals.front());
    for (const Conversion& each : conversions) {
      is_renamed |= each.results[0].tensor.name != each.sources[0][0].tensor.name;
      is_rebuilt |= each.results[0].tensor.value != each.sources[0][0].tensor.value;
    }
  }

  bool is_renamed = false;
  bool is_rebuilt = false;
};

// Also marks the buffers.
template <class Named>
void order_as_model(Compilation& compilation, const Json& config, std::vector<Named>& tensors) {
  Diagnostics failures;
  LoadedCheckpoint model;
  if (!attempt<BadInput>(
          failures, [&] { model = load_weights(compilation.loader.describe_model(config), {}); }))
    reject_state(failures[0].message, "drop the optimizer with `output.drop`");
  // A folder may store either name of a tie, and the model lists the tensor under the first.
  std::unordered_map<std::optional<TensorId>, size_t> first_names;
  std::unordered_map<std::string_view, size_t> places;
  for (const Weight& weight : model.weights.items)
    places.emplace(weight.name, first_names.emplace(weight.tensor, places.size()).first->second);
  for (Named& tensor : tensors) {
    if (!places.contains(tensor.name)) {
      reject_state("the model of the config has no " + tensor.name,
                   "make the config fit the weights, under `output.config`");
    }
    tensor.buffer = model.weights.items[places.at(tensor.name)].buffer;
  }
  std::ranges::stable_sort(tensors, {}, [&](const Named& each) { return places.at(each.name); });
}

// State moves as its parameter's Read does. So each tensor that loading rebuilds becomes a Read,
// and this returns what the saved ones are in terms of those.
std::unordered_map<Expr, Expr> make_reads(Compilation& compilation, LoadedSide& old) {
  Graph& graph = compilation.arena.graph;
  std::unordered_map<Expr, Expr> saved;
  const SourceId source = compilation.add_intermediate({});
  std::vector<Expr>& values = compilation.intermediates.back();
  for (Conversion& each : old.conversions) {
    if (each.results[0].tensor.value == each.sources[0][0].tensor.value) continue;
    std::vector<Expr> reads;
    for (Item& result : each.results) {
      const Expr value = values.emplace_back(result.tensor.value);
      result.tensor.value = reads.emplace_back(
          graph.read(source, static_cast<TensorId>(values.size() - 1), value->shape, value->dtype));
    }
    const std::vector<Tensor> back = convert_back(graph, old.config, each, reads);
    auto next = back.begin();
    for (const Item& item : each.sources | std::views::join)
      saved.emplace(item.tensor.value, (next++)->value);
  }
  return saved;
}

MigratedWeights in_loaded_names(const FollowContext& saved, LoadedSide& old,
                                const LoadedSide& fresh) {
  const std::unordered_map<Expr, Expr> by_reads = make_reads(saved.compilation, old);
  MigratedWeights view{.origins = {}, .order = MigratedWeights::Order::known};
  std::map<std::string, std::vector<int>> made_of;
  for (const Item& item : results_of(old.conversions)) {
    const std::vector<int>& origins = made_of[item.tensor.name] = item.tensor.lineage.origin_list();
    SourceTensor& origin = view.origins.emplace_back(saved.result.origins[origins[0]]);
    std::tie(origin.name, origin.value) = std::pair(item.tensor.name, item.tensor.value);
  }
  order_as_model(saved.compilation, old.config, view.origins);
  std::vector<std::vector<int>> successors(saved.result.origins.size());
  for (int i = 0; i < std::ssize(view.origins); ++i) {
    for (const int origin : made_of[view.origins[i].name]) successors[origin].push_back(i);
  }
  Substitution substitute(saved.compilation.arena.graph, [&](Expr read) {
    return by_reads.contains(read) ? by_reads.at(read) : nullptr;
  });
  for (const Item& item : results_of(fresh.conversions)) {
    Tensor& tensor = view.tensors.emplace_back(item.tensor);
    if (tensor.value) tensor.value = substitute(tensor.value);
    std::set<int> origins;
    for (const int origin : tensor.lineage.origin_list())
      origins.insert(successors[origin].begin(), successors[origin].end());
    tensor.lineage.origins =
        std::make_shared<const std::vector<int>>(origins.begin(), origins.end());
  }
  if (!saved.options.is_loaded_by_name)
    order_as_model(saved.compilation, fresh.config, view.tensors);
  return view;
}

}  // namespace

LoadedView::LoadedView(const FollowContext& saved, MigratedWeights loaded)
    : source(saved.source),
      result(std::move(loaded)),
      options(saved.options),
      context{saved.compilation, saved.builder, source, result, options} {
  source.has_order = true;
  options.target = nullptr;
  options.transform = [](const std::vector<SourceTensor>&, Diagnostics&) -> MigratedWeights {
    reject_state("its master weights cannot be made anew in transformers' loaded names",
                 "drop the optimizer with `output.drop`");
  };
}

std::unique_ptr<LoadedView> loaded_view(const FollowContext& saved, const std::string& path,
                                        bool is_result_live) {
  if (path != kOptimizerFile || !saved.source.file(kTrainerStateFile)) return nullptr;
  const auto config_of = [](const Checkpoint& checkpoint) {
    return read_config(checkpoint, kConfigFile).value_or(Json());
  };
  std::vector<Item> origins;
  for (const SourceTensor& origin : saved.result.origins) {
    if (origin.node) origins.push_back({untouched(origin, saved.index_of(&origin))});
  }
  std::vector<Item> results;
  results.reserve(saved.result.tensors.size());
  for (const Tensor& tensor : saved.result.tensors) results.push_back({tensor});
  Graph& graph = saved.compilation.arena.graph;
  LoadedSide old(graph, config_of(*saved.source.checkpoint), origins);
  const LoadedSide fresh(graph, is_result_live ? Json() : config_of(saved.builder.output), results);
  // Names alone mean nothing to an optimizer whose positions are known.
  const bool has_orders =
      saved.source.has_order && saved.result.order == MigratedWeights::Order::known;
  if (!old.is_rebuilt && !fresh.is_rebuilt && (has_orders || !(old.is_renamed || fresh.is_renamed)))
    return nullptr;
  saved.compilation.report.notes.push_back(
      fmt::format("{} follows the weights in transformers' loaded names", path));
  return std::make_unique<LoadedView>(saved, in_loaded_names(saved, old, fresh));
}

}  // namespace regraft
