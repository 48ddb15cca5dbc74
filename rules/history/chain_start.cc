
#include <fmt/format.h>

#include <algorithm>

#include "engine/core/text.h"
#include "rules/history/chain.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

size_t step_named(Recipes chain, const std::string& name) {
  std::vector<std::string> stems;
  for (const auto& recipe : chain) {
    stems.push_back(Path(recipe->name).stem());
    if (name == recipe->name || name == stems.back()) return stems.size() - 1;
  }
  throw FatalError(Code::usage, "the chain has no recipe " + name, spelling_help(name, stems));
}

// The step after the last one in the stamp. A step is known by its name, or else by its content.
std::optional<size_t> start_by_stamp(Recipes chain, const Checkpoint& source) {
  std::optional<size_t> start;
  for (const AppliedRecipe& applied : source.stamp) {
    auto step = std::ranges::find(chain, applied.recipe, &Recipe::name);
    if (step == chain.end()) {
      step = std::ranges::find(chain.subspan(start.value_or(0)), applied.hash, &Recipe::hash);
    }
    if (step == chain.end()) continue;
    if ((*step)->hash != applied.hash) {
      throw FatalError(Code::changed_recipe,
                       fmt::format("{} has been edited since it was applied to {}", applied.recipe,
                                   source.path.string()),
                       "undo the edit and put it in a new step, or say where to start with --from",
                       {(*step)->file});
    }
    start = step - chain.begin() + 1;
  }
  return start;
}

void warn_of_skipped_steps(Recipes passed, const Checkpoint& source, Diagnostics& diagnostics) {
  bool has_joined = false;  // Steps before the first one in the stamp may be in the checkpoint too.
  for (const auto& step : passed) {
    const bool is_stamped = std::ranges::count(source.stamp, step->hash, &AppliedRecipe::hash) > 0;
    has_joined |= is_stamped;
    if (is_stamped || !has_joined) continue;
    diagnostics.push_back(
        {Severity::warning,
         Code::skipped_step,
         fmt::format("{} has later steps, but not {}", source.path.string(), step->name),
         {step->file},
         {},
         "if the step is new, as after a merge, give it a later number"});
  }
}

// How the source differs from what the step before `index` gives. Empty if that is not known.
std::optional<Diagnostics> differences_at(const Compilation& outer, Recipes chain, size_t index) {
  Job job = outer.job;
  job.dry_run = true;
  job.target.reset();
  Report scratch;
  Arena arena;
  Compilation trial{job, outer.loader, scratch, arena};
  std::optional<Diagnostics> differences;
  attempt<Error>(scratch.diagnostics, [&] {
    const BoundRecipe step(trial, *chain[std::min(index, chain.size() - 1)]);
    if (index < chain.size()) {
      if (!step.source_keys().has("like")) return;
      std::vector<LoadedCheckpoint> files = step.open(trial, job.sources);
      differences = check_against_like(trial, files, step.source_keys(), step.recipe().folder);
      return;
    }
    size_t first = chain.size() - 1;
    while (first > 0 && !chain[first]->source.has("like")) --first;
    RecipeChain rest(trial, chain.subspan(first), {});
    if (has_errors(scratch.diagnostics)) return;
    const LoadedCheckpoint result = load_weights({&rest.output().builder->output}, {});
    const std::vector<LoadedCheckpoint> files =
        open_files(trial, job.sources, step.source_keys(), {}, step.written_entries());
    if (!files.empty())
      differences = compare_signatures(signatures_of(files[0]), signatures_of(result), {});
  });
  return differences;
}

size_t start_by_shapes(const Compilation& compilation, Recipes chain, const std::string& source) {
  std::vector<size_t> fitting;
  std::vector<size_t> exact;  // In dtypes too, which tells the two sides of a cast apart.
  for (size_t index = 0; index <= chain.size(); ++index) {
    const std::optional<Diagnostics> differences = differences_at(compilation, chain, index);
    if (differences && !has_errors(*differences)) fitting.push_back(index);
    if (differences && differences->empty()) exact.push_back(index);
  }
  if (!exact.empty()) fitting = exact;
  if (fitting.size() == 1) return fitting.front();
  std::vector<std::string> places;
  places.reserve(fitting.size());
  for (const size_t index : fitting) {
    places.push_back(index < chain.size() ? "before " + chain[index]->name
                                          : "after " + chain.back()->name);
  }
  throw FatalError(Code::ambiguous_start,
                   fmt::format("{} has no stamp of this chain, and {}", source,
                               places.empty() ? "fits no step's `source.like`"
                                              : "could stand " + list_text(places)),
                   "name the first recipe to run with --from");
}

const Checkpoint* first_source(Compilation& compilation, const Recipe& recipe) {
  if (compilation.job.sources.empty()) return nullptr;
  const CheckpointRef& first = compilation.job.sources.front();
  if (!std::holds_alternative<Location>(first)) return compilation.loader.open(first).checkpoint;
  const std::vector<Location> paths =
      find_checkpoints(std::get<Location>(first), BoundRecipe(compilation, recipe).source_keys(),
                       compilation.loader);
  return paths.empty() ? nullptr : compilation.loader.open(paths.front()).checkpoint;
}

}  // namespace

Recipes steps_to_run(Compilation& compilation, Recipes chain) {
  const Job& job = compilation.job;
  size_t start = job.from ? step_named(chain, *job.from) : 0;
  size_t end = job.to ? step_named(chain, *job.to) + 1 : chain.size();
  if (start >= end)
    throw FatalError(Code::usage, "--from names a later recipe than --to", "swap them");
  // Forwards the source stands at the start, and backwards at the end.
  const Checkpoint* source =
      (job.reverse ? job.to : job.from) ? nullptr : first_source(compilation, *chain[0]);
  if (source) {
    const std::optional<size_t> stamped = start_by_stamp(chain, *source);
    (job.reverse ? end : start) =
        stamped ? *stamped : start_by_shapes(compilation, chain, source->path.string());
    if (stamped)
      warn_of_skipped_steps(chain.first(*stamped), *source, compilation.report.diagnostics);
    if (start > end) {
      throw FatalError(Code::usage,
                       fmt::format("{} stands {} the recipe that is named", source->path.string(),
                                   job.reverse ? "before" : "after"),
                       job.reverse ? "leave out --reverse"
                                   : "--reverse --from NAME undoes the steps from NAME on");
    }
  }
  return chain.subspan(start, end - start);
}

}  // namespace regraft
