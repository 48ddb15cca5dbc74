#include "engine/core/errors.h"
#include "rules/history/chain.h"

namespace regraft {

Versions::Versions(const Program& chain, const Job& job, CheckpointLoader& loader)
    : chain_(chain),
      job_{.params = job.params,
           .json_params = job.json_params,
           .inputs = job.inputs,
           .dry_run = true},
      loader_(loader) {}

std::string Versions::name_of(size_t version) const {
  return version > 0 ? "the version after " + chain_.step_before(version).name
                     : "the first version";
}

const std::vector<Signature>* Versions::operator[](size_t version) {
  if (!known_.contains(version)) find_from_like(version);
  if (!known_.contains(version)) find_by_planning(version);
  const std::optional<std::vector<Signature>>& signatures = known_[version];
  return signatures ? &*signatures : nullptr;
}

void Versions::find_from_like(size_t step) {
  const Recipe* recipe =
      step < chain_.recipes.size() ? chain_.recipes[step].get() : chain_.blank.get();
  if (!recipe || !recipe->source.has("like")) return;
  Report scratch;
  Arena arena;
  Compilation trial{job_, loader_, scratch, arena};
  // A `like` that cannot be read is an error, since the version would pass for one that does not
  // fit.
  known_[step] = signatures_of(BoundRecipe(trial, *recipe).open(trial, {}).front());
}

// Runs the steps from the last one that has a `like` to the next that has one.
void Versions::find_by_planning(size_t version) {
  if (version == 0) return;
  const Recipes steps = chain_.recipes;
  size_t first = version - 1;
  size_t end = version;
  while (first > 0 && !steps[first]->source.has("like")) --first;
  while (end < steps.size() && !steps[end]->source.has("like")) ++end;
  Report scratch;
  Arena arena;
  Compilation trial{job_, loader_, scratch, arena};
  attempt<Error>(scratch.diagnostics, [&] {
    RecipeChain planned(trial, steps.subspan(first, end - first), {});
    for (size_t i = 1; i < planned.steps().size(); ++i)
      known_[first + i] = signatures_of(planned.steps()[i]->source());
    if (end == steps.size() && !has_errors(scratch.diagnostics))
      known_[end] = signatures_of(planned.output().weights);
  });
  if (known_.contains(version)) return;
  // A step that lacks a param or an input cannot be planned, but its target still tells.
  attempt<Error>(scratch.diagnostics, [&] {
    const BoundRecipe step(trial, chain_.step_before(version));
    const Args keys(step.recipe().target, step.params());
    if (!keys.has("path")) return;
    known_[version] = signatures_of(load_weights(
        loader_.open(step.recipe().folder.resolve(keys.text("path"))), keys.texts("weights")));
  });
}

}  // namespace regraft
