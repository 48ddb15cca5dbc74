
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "engine/core/text.h"
#include "engine/plan/blocks.h"
#include "rules/history/adapter_job.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

// The steps that a job runs or undoes, and the stamp of its source.
struct Route {
  Recipes steps;
  Position position{};
};

// A file of shared rules is a step too, if it lies in the chain's folder.
void warn_of_used_steps(const Program& chain, Recipes steps, Compilation& compilation) {
  for (const auto& step : steps) {
    for (const Rule& rule : step->rules) {
      const auto is_it = [&](const auto& other) { return other->file == rule.used->file; };
      if (!rule.used || std::ranges::none_of(chain.recipes, is_it)) continue;
      if (std::ranges::count(allowed_warnings(BoundRecipe(compilation, *step).keys()),
                             Code::already_applied) > 0)
        continue;
      compilation.report.diagnostics.push_back(
          {Severity::warning,
           Code::already_applied,
           fmt::format("{} is a step of the chain, and {} uses it too, so its rules run twice",
                       rule.used->name, step->name),
           rule.span,
           {},
           "move it into a subfolder"});
    }
  }
}

Route route_through_chain(const Program& chain, Compilation& compilation) {
  const Job& job = compilation.job;
  size_t start = job.from ? chain.index_of(*job.from) : 0;
  size_t end = job.to ? chain.index_of(*job.to) + 1 : chain.recipes.size();
  if (job.from && start >= end)
    throw FatalError(Code::usage, "--from names a later recipe than --to", "swap them");
  if (job.at && (job.reverse ? job.to : job.from)) {
    throw FatalError(Code::usage,
                     fmt::format("--at and {} both say where the source stands",
                                 job.reverse ? "--to" : "--from"),
                     "give just one");
  }
  Versions versions(chain, job, compilation.loader);
  Position position = locate(versions, job, compilation.loader, compilation.report);
  for (const auto& step : chain.recipes)
    remove_warnings(compilation.report.diagnostics,
                    allowed_warnings(BoundRecipe(compilation, *step).keys()));
  if (job.reverse && job.to && position.version != end) {
    throw FatalError(Code::changed_recipe,
                     fmt::format("the source is {}, so {} is not its last step",
                                 versions.name_of(position.version), *job.to),
                     "leave out --to");
  }
  (job.reverse ? end : start) = position.version;
  if (start > end) {
    throw FatalError(
        Code::usage,
        fmt::format("the source is {}, {} the recipe that is named",
                    versions.name_of(position.version), job.reverse ? "before" : "after"),
        job.reverse ? "leave out --reverse"
                    : "--reverse --from NAME undoes the steps from NAME on");
  }
  if (start == end && job.sources.empty())
    throw FatalError(Code::usage, "the chain has no step to run",
                     "add one with `migrate new`, or give a SOURCE");
  const Recipes steps = Recipes(chain.recipes).subspan(start, end - start);
  warn_of_used_steps(chain, steps, compilation);
  return {steps, std::move(position)};
}

// Adds the steps to the stamp. For a recipe by itself, that is read only now, from what it has
// found.
MigratedCheckpoint run_forwards(Compilation& compilation, Recipes recipes,
                                const std::string& chain_name, Stamp& stamp) {
  Report& report = compilation.report;
  RecipeChain chain(compilation, recipes, compilation.job.sources);
  if (has_errors(report.diagnostics)) return std::move(chain.output());
  if (compilation.job.dry_run || compilation.job.finds_losses) {
    const std::vector<Loss> losses = find_losses(chain.output().weights, chain, 1);
    report.reversibility = losses.empty() ? Reversibility{true}
                                          : Reversibility{false, losses[0].reason, losses[0].span};
  }
  if (!compilation.is_chain) stamp = read_stamp(*chain.steps().front()->source().checkpoint);
  for (const auto& step : chain.steps()) {
    stamp.recipes.push_back(
        {step->recipe().name, step->params().as_json(), step->recipe().hash,
         compilation.is_chain ? AppliedRecipe::How::in_chain : AppliedRecipe::How::alone,
         chain_name});
  }
  return std::move(chain.output());
}

// Each step of a chain follows the same entries.
void remove_repeats(Report& report) {
  std::set<std::string> seen;
  std::erase_if(report.notes, [&](const std::string& note) { return !seen.insert(note).second; });
  seen.clear();
  std::erase_if(report.entries, [&](const EntryRow& row) {
    return row.change == EntryRow::Change::followed && !seen.insert(row.name).second;
  });
}

void introduce(Compilation& compilation, Recipes steps) {
  Report& report = compilation.report;
  std::vector<std::string> names;
  for (const auto& step : steps) names.push_back(step->name);
  if (steps.empty()) {
    report.notes.emplace_back(compilation.job.reverse
                                  ? "There is no step to undo."
                                  : "The source is up to date, so no step runs.");
  } else if (compilation.is_chain || compilation.job.reverse) {
    report.notes.push_back((compilation.job.reverse ? "Undoes " : "Runs ") + list_text(names));
  }
}

CompiledPlan finish(Compilation& compilation, OutputBuilder& builder) {
  std::vector<Expr> values;
  values.reserve(builder.tensors.size());
  for (const PlannedTensor& tensor : builder.tensors) values.push_back(tensor.value);
  values = compilation.substitute_intermediates(std::move(values));
  for (size_t id = 0; id < values.size(); ++id) {
    if (!values[id]) continue;
    builder.tensors[id].value = without_block_types(compilation.arena.graph, values[id]);
    if (!builder.tensors[id].value)
      refuse_quantized("the rules take the blocks of " + builder.tensors[id].name + " apart");
  }
  return {
      {std::move(compilation.arena.graph), std::move(builder.output), std::move(builder.tensors)},
      std::move(builder.options)};
}

void note_dependencies(const Compilation& compilation, Recipes steps,
                       const std::vector<SourceTensor>& origins, CompiledPlan& compiled) {
  for (const auto& step : steps) compiled.steps.push_back(step->name);
  compiled.origins.reserve(origins.size());
  for (const SourceTensor& origin : origins) {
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

std::optional<CompiledPlan> compile_program(const Program& program, const Job& given,
                                            CheckpointLoader& loader, Report& report) {
  std::optional<AdapterJob> adapter;
  if (given.adapter) adapter.emplace(program, given, *given.adapter, loader);
  Job job = adapter ? adapter->for_base() : given;
  check_assignments(job, program.recipes);
  if (!program.is_chain && (job.from || job.to || job.at)) {
    throw FatalError(Code::usage, "--from, --to and --at are for a folder of recipes",
                     "give the folder as RECIPE");
  }
  Arena arena;
  Compilation compilation{
      .job = job, .loader = loader, .report = report, .arena = arena, .is_chain = program.is_chain};
  auto [steps, position] =
      program.is_chain ? route_through_chain(program, compilation) : Route{program.recipes};
  Stamp& stamp = position.stamp;
  introduce(compilation, steps);
  if (job.reverse) {
    if (!program.is_chain && job.sources.size() == 1)
      stamp = read_stamp(*loader.open(job.sources.front()).checkpoint);
    take_from_stamp(compilation, steps, stamp);
  }
  std::vector<Code> allowed;
  for (const auto& step : steps) {
    const BoundRecipe bound(compilation, *step);
    std::ranges::copy(allowed_warnings(bound.keys()), std::back_inserter(allowed));
    if (steps.size() == 1 && bound.keys().has("description"))
      report.description = bound.keys().text("description");
  }

  MigratedCheckpoint output;
  if (!steps.empty()) {
    output = job.reverse ? run_backwards(compilation, steps)
                         : run_forwards(compilation, steps, program.chain_name, stamp);
  } else if (position.version == 0 && !program.blank) {
    output = copy_through(compilation, *program.recipes.front());
  } else {
    // With nothing left to do, the source must still fit the job's target, or else its own version.
    if (!job.target)
      std::ranges::move(position.differences, std::back_inserter(report.diagnostics));
    const Recipe identity = identity_after(program.step_before(position.version));
    output = compile_recipe(compilation, identity, job.sources, true).output;
    allowed = allowed_warnings(BoundRecipe(compilation, identity).keys());
  }
  if (adapter && has_errors(report.diagnostics)) return std::nullopt;
  if (adapter) {
    job = given;
    output = adapter->follow(compilation, steps, position, output);
  }
  remove_repeats(report);
  // Memory peaks as the report is made, so the copy of the old weights goes before that. A live
  // model's entries are known by their nodes, which must keep their numbers.
  if (output.builder && !job.model()) output.builder->compact();
  if (output.builder) summarize_result(output.weights, report);
  const std::vector<SourceTensor> origins = std::exchange(output.weights, {}).origins;
  if (has_errors(report.diagnostics)) return std::nullopt;
  if (program.is_chain)
    stamp.is_at_start =
        position.version == (job.reverse ? steps.size() : 0) && (job.reverse || steps.empty());
  write_stamp(*output.builder, std::move(stamp));
  CompiledPlan compiled = finish(compilation, *output.builder);
  compiled.allowed = std::move(allowed);
  note_dependencies(compilation, steps, origins, compiled);
  return compiled;
}

}  // namespace regraft
