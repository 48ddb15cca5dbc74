#include "rules/history/program.h"

#include "engine/core/text.h"
#include "rules/apply/run_rules.h"
#include "rules/apply/summary.h"
#include "rules/history/chain_start.h"
#include "rules/history/losses.h"
#include "rules/history/reverse.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

Outcome run_forwards(Compilation& compilation, Recipes recipes) {
  Report& report = compilation.report;
  Sequence sequence(compilation, recipes, compilation.job.sources);
  if (compilation.job.dry_run && !has_errors(report.diagnostics)) {
    const std::vector<Loss> losses = find_losses(sequence.outcome().result, sequence, 1);
    report.reversibility = losses.empty() ? Reversibility{true}
                                          : Reversibility{false, losses[0].reason, losses[0].span};
  }
  return std::move(sequence.outcome());
}

void introduce(Compilation& compilation, const Program& program, Recipes steps) {
  Report& report = compilation.report;
  std::vector<std::string> names;
  for (const auto& step : steps) names.push_back(step->name);
  if (steps.empty()) {
    report.notes.emplace_back("The source is up to date, and is copied as it is.");
  } else if (program.is_chain || compilation.job.reverse) {
    report.notes.push_back((compilation.job.reverse ? "Undoes " : "Runs ") + list_text(names));
  }
}

CompiledPlan finish(Compilation& compilation, OutputBuilder& builder) {
  std::vector<Expr> values;
  values.reserve(builder.tensors.size());
  for (const PlannedTensor& tensor : builder.tensors) values.push_back(tensor.value);
  values = compilation.resolved(std::move(values));
  for (size_t id = 0; id < values.size(); ++id) builder.tensors[id].value = values[id];
  return {
      {std::move(compilation.arena.graph), std::move(builder.output), std::move(builder.tensors)},
      std::move(builder.options)};
}

void note_dependencies(const Compilation& compilation, Recipes steps, const MigratedWeights& result,
                       CompiledPlan& compiled) {
  for (const auto& step : steps) compiled.steps.push_back(step->name);
  for (const SourceTensor& origin : result.origins) {
    if (origin.value)
      compiled.origins.push_back({origin.name, {origin.value->dtype, origin.value->shape}});
  }
  // A table counts as a whole only if nothing was read out of it.
  for (const auto& [recipe, values_read] : compilation.values_read) {
    for (const auto& [path, value] : values_read) {
      const auto inner = values_read.lower_bound(path + "/");
      if (inner != values_read.end() && inner->first.starts_with(path + "/")) continue;
      compiled.values_read[steps.size() > 1 ? recipe + ": " + path : path] = value;
    }
  }
}

}  // namespace

std::optional<CompiledPlan> compile(const Program& program, const Job& job,
                                    CheckpointLoader& loader, Report& report) {
  check_assignments(job, program.recipes);
  if (!program.is_chain && (job.from || job.to)) {
    reject("--from and --to are for a folder of recipes", "give the folder as RECIPE", {},
           Code::usage);
  }
  Arena arena;
  Compilation compilation{job, loader, report, arena};
  const Recipes steps =
      program.is_chain ? steps_to_run(compilation, program.recipes) : program.recipes;
  introduce(compilation, program, steps);
  std::vector<Code> allowed;
  for (const auto& step : steps) {
    const Stage stage(compilation, *step);
    std::ranges::copy(stage.allowed(), std::back_inserter(allowed));
    if (steps.size() == 1) report.description = stage.description();
  }

  Outcome outcome = steps.empty() ? copy_through(compilation, *program.recipes.back())
                    : job.reverse ? run_backwards(compilation, steps)
                                  : run_forwards(compilation, steps);
  if (outcome.builder) summarize_result(outcome.result, report);
  if (has_errors(report.diagnostics)) return std::nullopt;
  CompiledPlan compiled = finish(compilation, *outcome.builder);
  compiled.allowed = std::move(allowed);
  note_dependencies(compilation, steps, outcome.result, compiled);
  return compiled;
}

}  // namespace regraft
