#include "rules/history/chain.h"

namespace regraft {
namespace {

// Expresses the later result in terms of the earlier one's origins.
MigratedWeights fuse(MigratedWeights earlier, MigratedWeights later) {
  std::unordered_map<std::string_view, const Lineage*> by_name;
  for (const Tensor& tensor : earlier.tensors) by_name.emplace(tensor.name, &tensor.lineage);
  std::vector<Lineage> pasts;
  for (const SourceTensor& origin : later.origins) {
    const auto found = by_name.find(origin.name);
    const bool is_new = origin.is_input || found == by_name.end();
    pasts.push_back(is_new ? lineage_of(static_cast<int>(earlier.origins.size())) : *found->second);
    if (is_new) earlier.origins.push_back(origin);
  }
  const auto extend = [&](Lineage& lineage) {
    std::vector<const Lineage*> parts;
    for (const int origin : lineage.origin_list()) parts.push_back(&pasts[origin]);
    Lineage whole = join_lineages(parts);
    whole.changes.insert(whole.changes.end(), lineage.changes.begin(), lineage.changes.end());
    lineage = std::move(whole);
  };
  for (Tensor& tensor : later.tensors) extend(tensor.lineage);
  for (Drop& drop : later.drops) extend(drop.lineage);
  later.drops.insert(later.drops.begin(), earlier.drops.begin(), earlier.drops.end());
  later.origins = std::move(earlier.origins);
  return later;
}

}  // namespace

RecipeChain::RecipeChain(Compilation& compilation, Recipes recipes, const RecipeSource& source)
    : compilation_(compilation) {
  for (const auto& recipe : recipes) {
    auto [step, next] = compile_recipe(compilation, *recipe,
                                       steps_.empty() ? source : RecipeSource(as_source(*recipe)),
                                       &recipe == &recipes.back());
    if (!steps_.empty()) next.weights = fuse(std::move(output_.weights), std::move(next.weights));
    steps_.push_back(std::move(step));
    earlier_outputs_.push_back(std::exchange(output_, std::move(next)).builder);
    if (has_errors(compilation.report.diagnostics)) break;
  }
  if (steps_.size() == 1) return;
  std::vector<Tensor>& tensors = output_.weights.tensors;
  const std::vector<Expr> values = in_origins(values_of(tensors));
  auto value = values.begin();
  for (Tensor& tensor : tensors) {
    if (tensor.value) tensor.value = *value++;
  }
}

LoadedCheckpoint RecipeChain::as_source(const Recipe& next) {
  OutputBuilder& builder = *output_.builder;
  builder.compact();  // Or each step would copy what all steps before it have left behind.
  const OpenedRecipe& last = *steps_.back();
  builder.output.path = "the result of " + last.recipe().name;
  std::vector<Expr> values;
  values.reserve(builder.tensors.size());
  for (const PlannedTensor& tensor : builder.tensors) values.push_back(tensor.value);
  std::vector<std::string> entries = BoundRecipe(compilation_, next).source_keys().texts("weights");
  entries.push_back(builder.output.weights_entry.value());
  LoadedCheckpoint loaded =
      load_weights({&builder.output, compilation_.add_intermediate(std::move(values))}, entries);
  loaded.folder = last.source().folder;
  loaded.found_at = last.source().found_at;
  loaded.is_step_result = true;
  loaded.rewritten_files = builder.options.rewritten_files;
  loaded.dropped_files = builder.options.dropped_files;
  loaded.not_stored = builder.options.not_stored;
  return loaded;
}

std::vector<Expr> RecipeChain::in_origins(std::vector<Expr> values) const {
  return compilation_.substitute_intermediates(std::move(values), steps_.front()->source().source);
}

}  // namespace regraft
