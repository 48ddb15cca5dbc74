#include "rules/history/reverse.h"

#include <algorithm>
#include <unordered_set>

#include "rules/apply/run_rules.h"
#include "rules/history/inversion.h"
#include "rules/parse/sections.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

// What a recipe with no `output` has.
Arguments plain_output() {
  Diagnostics none;
  return {Yaml(), "output", output_keys(), "", none};
}

LoadedCheckpoint open_written(Compilation& compilation, const Stage& writer) {
  const std::vector<Path>& sources = compilation.job.sources;
  if (sources.size() != 1) reject("give one checkpoint as SOURCE", "", {}, Code::usage);
  LoadedCheckpoint loaded =
      load_weights(compilation.loader.open(sources[0]), writer.written_entries(), sources[0]);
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
                            {.actual = source.checkpoint->path,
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

Outcome run_backwards(Compilation& compilation, Recipes recipes) {
  const Job& job = compilation.job;
  Report& report = compilation.report;
  const Span& like = recipes.front()->source.span("like");
  if (!recipes.front()->source.has("like")) {
    reject("--reverse needs `source.like`, to know what to go back to",
           "describe an old checkpoint with `migrate describe`, and name that there", like,
           Code::usage);
  }
  Job forward_job = job;
  forward_job.target.reset();
  forward_job.dry_run = forward_job.again = true;
  Report forward_report;
  Compilation planning{forward_job, compilation.loader, forward_report, compilation.arena};
  Sequence forward(planning, recipes, {});
  std::ranges::copy_if(forward_report.diagnostics, std::back_inserter(report.diagnostics),
                       [](const Diagnostic& each) { return each.severity == Severity::error; });
  if (has_errors(report.diagnostics)) return {};

  const MigratedWeights& planned = forward.outcome().result;
  const Stage& first = forward.stages().front();
  LoadedCheckpoint source = open_written(compilation, forward.stages().back());
  report.diagnostics = check_against_plan(source, planned, like);
  if (has_errors(report.diagnostics)) return {};
  if (!source.has_order) take_order(source, planned);
  std::optional<LoadedCheckpoint> spare;
  if (job.target) {
    spare = load_weights(compilation.loader.open(*job.target), first.weight_entries(), *job.target);
    report.checkpoints.push_back(spare->row("target"));
  }

  const Transform inversion = inverse_of(compilation, forward, planned, spare ? &*spare : nullptr);
  const Arguments output = plain_output();
  const Scope no_names;
  const Args keys(output, no_names);
  const LoadedCheckpoint& old = first.source();
  Assembly assembly{.source = source, .target = &old, .keys = keys, .transform = inversion};
  if (!old.checkpoint->weights_stand_alone && old.weights.entry != "/")
    assembly.weights_entry = old.weights.entry;
  for (const Stage& stage : forward.stages()) {
    std::ranges::move(stage.followed(), std::back_inserter(assembly.follow));
    std::ranges::move(stage.carried(), std::back_inserter(assembly.carry));
  }
  Outcome outcome = assemble(
      compilation, inversion(origins_of({{source}}, compilation.arena.graph), report.diagnostics),
      assembly);
  Stamp& stamp = outcome.builder->output.stamp;
  stamp.resize(stamp.size() - std::min(stamp.size(), recipes.size()));
  for (const Stage& stage : forward.stages()) remove_warnings(report.diagnostics, stage.allowed());
  return outcome;
}

Outcome copy_through(Compilation& compilation, const Recipe& last) {
  const LoadedCheckpoint source = open_written(compilation, Stage(compilation, last));
  MigratedWeights result{.origins = origins_of({{source}}, compilation.arena.graph),
                         .has_order = source.has_order};
  for (int i = 0; i < std::ssize(result.origins); ++i) {
    result.model_order.push_back(i);
    result.tensors.push_back(untouched(result.origins[i], i));
  }
  const Arguments output = plain_output();
  const Scope no_names;
  const Args keys(output, no_names);
  return assemble(compilation, std::move(result), {.source = source, .keys = keys});
}

}  // namespace regraft
