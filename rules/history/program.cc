
#include "engine/core/text.h"
#include "rules/history/chain.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

MigratedCheckpoint run_forwards(Compilation& compilation, Recipes recipes) {
  Report& report = compilation.report;
  RecipeChain chain(compilation, recipes, compilation.job.sources);
  if (compilation.job.dry_run && !has_errors(report.diagnostics)) {
    const std::vector<Loss> losses = find_losses(chain.output().weights, chain, 1);
    report.reversibility = losses.empty() ? Reversibility{true}
                                          : Reversibility{false, losses[0].reason, losses[0].span};
  }
  return std::move(chain.output());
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
  values = compilation.substitute_intermediates(std::move(values));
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

std::optional<CompiledPlan> compile_program(const Program& program, const Job& job,
                                            CheckpointLoader& loader, Report& report) {
  check_assignments(job, program.recipes);
  if (!program.is_chain && (job.from || job.to)) {
    throw FatalError(Code::usage, "--from and --to are for a folder of recipes",
                     "give the folder as RECIPE");
  }
  Arena arena;
  Compilation compilation{job, loader, report, arena};
  const Recipes steps =
      program.is_chain ? steps_to_run(compilation, program.recipes) : program.recipes;
  introduce(compilation, program, steps);
  if (job.reverse) take_params_from_stamp(compilation, steps);
  std::vector<Code> allowed;
  for (const auto& step : steps) {
    const BoundRecipe bound(compilation, *step);
    std::ranges::copy(allowed_warnings(bound.keys()), std::back_inserter(allowed));
    if (steps.size() == 1 && bound.keys().has("description"))
      report.description = bound.keys().text("description");
  }

  MigratedCheckpoint output = steps.empty() ? copy_through(compilation, *program.recipes.back())
                              : job.reverse ? run_backwards(compilation, steps)
                                            : run_forwards(compilation, steps);
  if (output.builder) summarize_result(output.weights, report);
  if (has_errors(report.diagnostics)) return std::nullopt;
  CompiledPlan compiled = finish(compilation, *output.builder);
  compiled.allowed = std::move(allowed);
  note_dependencies(compilation, steps, output.weights, compiled);
  return compiled;
}

}  // namespace regraft
