
#include <algorithm>
#include <unordered_set>

#include "rules/history/chain.h"
#include "rules/parse/sections.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

LoadedCheckpoint open_written(Compilation& compilation, const BoundRecipe& writer) {
  const std::vector<CheckpointRef>& sources = compilation.job.sources;
  if (sources.size() != 1) throw FatalError(Code::usage, "give one checkpoint as SOURCE");
  LoadedCheckpoint loaded =
      load_weights(compilation.loader.open(sources[0]), writer.written_entries(),
                   std::get_if<Location>(&sources.front()));
  compilation.report.checkpoints.push_back(loaded.row("source"));
  return loaded;
}

// A folder stores one name of a tie, so the other may be absent.
Diagnostics check_against_plan(const LoadedCheckpoint& source, const MigratedWeights& planned,
                               const Span& span) {
  const std::vector<Signature> actual = signatures_of(source);
  std::unordered_set<std::string_view> present;
  for (const Signature& each : actual) present.insert(each.name);
  std::unordered_set<uint64_t> stored;
  for (const Tensor& tensor : planned.tensors) {
    if (tensor.value && present.contains(tensor.name)) stored.insert(tensor.tie());
  }
  std::vector<Signature> expected;
  for (const Tensor& tensor : planned.tensors) {
    if (!tensor.value || (!present.contains(tensor.name) && stored.contains(tensor.tie())))
      continue;
    expected.push_back({tensor.name, {tensor.value->dtype, tensor.value->shape}});
  }
  return compare_signatures(actual, expected,
                            {.actual = source.checkpoint->path.string(),
                             .expected = "the recipe's result",
                             .span = span,
                             .ignores_wrappers = false});
}

void take_order(LoadedCheckpoint& source, const MigratedWeights& planned) {
  std::unordered_map<std::string_view, size_t> places;
  for (const size_t index : planned.model_order)
    places.emplace(planned.tensors[index].name, places.size());
  std::ranges::stable_sort(source.weights.items, {}, [&](const Weight& weight) {
    return places.contains(weight.name) ? places.at(weight.name) : SIZE_MAX;
  });
  source.has_order = planned.has_order;
}

}  // namespace

MigratedCheckpoint run_backwards(Compilation& compilation, Recipes recipes) {
  const Job& job = compilation.job;
  Report& report = compilation.report;
  const Span& like = recipes.front()->source.span("like");
  if (!recipes.front()->source.has("like")) {
    throw FatalError(Code::usage, "--reverse needs `source.like`, to know what to go back to",
                     "describe an old checkpoint with `migrate describe`, and name that there",
                     like);
  }
  Job forward_job = job;
  forward_job.target.reset();
  forward_job.dry_run = forward_job.again = true;
  Report forward_report;
  Compilation planning{forward_job, compilation.loader, forward_report, compilation.arena};
  RecipeChain forward(planning, recipes, {});
  std::ranges::copy_if(forward_report.diagnostics, std::back_inserter(report.diagnostics),
                       [](const Diagnostic& each) { return each.severity == Severity::error; });
  if (has_errors(report.diagnostics)) return {};

  const MigratedWeights& planned = forward.output().weights;
  const OpenedRecipe& first = *forward.steps().front();
  LoadedCheckpoint source = open_written(compilation, *forward.steps().back());
  report.diagnostics = check_against_plan(source, planned, like);
  if (has_errors(report.diagnostics)) return {};
  if (!source.has_order) take_order(source, planned);
  std::optional<LoadedCheckpoint> spare;
  if (job.target) {
    spare = load_weights(compilation.loader.open(*job.target), first.weight_entries(),
                         std::get_if<Location>(&*job.target));
    report.checkpoints.push_back(spare->row("target"));
  }

  const Transform inversion = inverse_of(compilation, forward, planned, spare ? &*spare : nullptr);
  const LoadedCheckpoint& old = first.source();
  AssembleOptions options{.target = &old, .dependents = {inversion}};
  if (!old.checkpoint->weights_stand_alone && old.weights.entry != "/")
    options.weights_entry = old.weights.entry;
  for (const auto& step : forward.steps()) options.dependents.add(*step);
  MigratedCheckpoint output = assemble(
      compilation, source,
      inversion(origins_of({{source}}, compilation.arena.graph), report.diagnostics), options);
  Stamp& stamp = output.builder->output.stamp;
  stamp.resize(stamp.size() - std::min(stamp.size(), recipes.size()));
  for (const auto& step : forward.steps())
    remove_warnings(report.diagnostics, allowed_warnings(step->keys()));
  return output;
}

MigratedCheckpoint copy_through(Compilation& compilation, const Recipe& last) {
  const LoadedCheckpoint source = open_written(compilation, BoundRecipe(last, compilation.job));
  MigratedWeights result{.origins = origins_of({{source}}, compilation.arena.graph),
                         .has_order = source.has_order};
  for (int i = 0; i < std::ssize(result.origins); ++i) {
    result.model_order.push_back(i);
    result.tensors.push_back(untouched(result.origins[i], i));
  }
  return assemble(compilation, source, std::move(result), {});
}

}  // namespace regraft
