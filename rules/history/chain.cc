#include "rules/history/chain.h"

#include <fmt/format.h>

#include <unordered_set>

#include "engine/core/text.h"
#include "engine/plan/substitute.h"
#include "engine/plan/trace.h"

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
    const size_t first_diagnostic = compilation.report.diagnostics.size();
    auto [step, next] = compile_recipe(compilation, *recipe,
                                       steps_.empty() ? source : RecipeSource(as_source(*recipe)),
                                       &recipe == &recipes.back());
    if (!steps_.empty()) next.weights = fuse(std::move(output_.weights), std::move(next.weights));
    steps_.push_back(std::move(step));
    earlier_outputs_.push_back(std::exchange(output_, std::move(next)).builder);
    if (!has_errors(compilation.report.diagnostics)) continue;
    explain_shared_start(first_diagnostic);
    break;
  }
  if (steps_.size() == 1) return;
  std::vector<Tensor>& tensors = output_.weights.tensors;
  const std::vector<Expr> values = in_origins(values_of(tensors));
  auto value = values.begin();
  for (Tensor& tensor : tensors) {
    if (tensor.value) tensor.value = *value++;
  }
  if (steps_.size() == recipes.size()) take_values_from_last_target();
}

// Two branches have each added a step.
void RecipeChain::explain_shared_start(size_t first_diagnostic) {
  Diagnostics& diagnostics = compilation_.report.diagnostics;
  const auto own = diagnostics.begin() + static_cast<ptrdiff_t>(first_diagnostic);
  const OpenedRecipe& last = *steps_.back();
  const auto has_its_like = [&](const auto& step) {
    return step->source_keys().texts("like") == last.source_keys().texts("like");
  };
  const auto is_misfit = [](const Diagnostic& each) {
    return each.code == Code::source_mismatch && each.severity == Severity::error;
  };
  const auto misfit = std::find_if(own, diagnostics.end(), is_misfit);
  const auto other = std::find_if(steps_.rbegin() + 1, steps_.rend(), has_its_like);
  if (misfit == diagnostics.end() || other == steps_.rend()) return;
  Diagnostic explained = *misfit;
  explained.message =
      fmt::format("{} and {} both start from one version, {}: {}", (*other)->recipe().name,
                  last.recipe().name, list_text(last.source_keys().texts("like")), misfit->message);
  explained.help =
      "after a merge, delete the later step and its description, and draft it anew with `migrate "
      "new`";
  diagnostics.erase(own, diagnostics.end());
  diagnostics.push_back(std::move(explained));
}

// The target of an earlier step is a description, so `initialize: target` has no values there. A
// tensor that is only renamed afterwards takes those of the last target.
void RecipeChain::take_values_from_last_target() {
  Graph& graph = compilation_.arena.graph;
  std::unordered_map<Expr, std::string> lacking;  // With its name in that step.
  for (const auto& step : std::span(steps_).first(steps_.size() - 1)) {
    if (!step->target() || step->target()->has_data) continue;
    for (const TargetTensor& tensor : step->target()->tensors)
      lacking.emplace(tensor.value, tensor.name);
  }
  for (const SourceTensor& origin : output_.weights.origins) lacking.erase(origin.value);
  if (lacking.empty()) return;
  const Target* last = steps_.back()->target();
  std::unordered_map<Expr, Expr> given;
  for (const Tensor& tensor : output_.weights.tensors) {
    const TargetTensor* own =
        last && last->has_data && tensor.value ? last->find(tensor.name) : nullptr;
    const Expr read = own && own->value ? without_casts(tensor.value) : nullptr;
    if (read && lacking.contains(read) && read->shape == own->value->shape &&
        read->dtype != DType::any_float)
      given.emplace(read, graph.cast(own->value, read->dtype));
  }
  std::vector<Expr> values;
  for (const PlannedTensor& tensor : output_.builder->tensors) values.push_back(tensor.value);
  values = in_origins(std::move(values));
  Substitution substitute(
      graph, [&](Expr read) { return given.contains(read) ? given.at(read) : nullptr; });
  std::erase(values, nullptr);
  auto value = values.begin();
  for (PlannedTensor& tensor : output_.builder->tensors) {
    if (!tensor.value) continue;
    tensor.value = *value = substitute(*value);
    ++value;
  }
  std::unordered_set<std::string_view> still_lacking;
  for (const Expr node : reachable(values)) {
    if (lacking.contains(node)) still_lacking.insert(lacking.at(node));
  }
  Diagnostics& diagnostics = compilation_.report.diagnostics;
  if (!last || last->has_data) {
    std::erase_if(diagnostics, [&](const Diagnostic& each) {
      return each.code == Code::needs_values && !still_lacking.contains(each.tensor.value_or(""));
    });
  }
  for (Diagnostic& each : diagnostics) {
    if (each.code != Code::needs_values || compilation_.job.dry_run ||
        !still_lacking.contains(each.tensor.value_or("")))
      continue;
    each.severity = Severity::error;
    each.code = Code::bad_input;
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
  std::vector<std::string> entries;
  if (!compilation_.job.weights) entries = BoundRecipe(compilation_, next).weight_entries();
  entries.push_back(builder.output.weights_entry.value());
  LoadedCheckpoint loaded =
      load_weights({&builder.output, compilation_.add_intermediate(std::move(values))}, entries);
  loaded.folder = last.source().folder;
  loaded.found_at = last.source().found_at;
  loaded.is_step_result = true;
  loaded.rewritten_files = builder.options.rewritten_files;
  loaded.dropped_files = builder.options.dropped_files;
  loaded.not_stored = builder.options.not_stored;
  loaded.live_optimizer = builder.options.live_optimizer;
  return loaded;
}

std::vector<Expr> RecipeChain::in_origins(std::vector<Expr> values) const {
  return compilation_.substitute_intermediates(std::move(values), steps_.front()->source().source);
}

}  // namespace regraft
