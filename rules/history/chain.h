#pragma once

#include "rules/history/history.h"

namespace regraft {

using Recipes = std::span<const std::shared_ptr<const Recipe>>;

// Recipes that run one on the result of another, fused into one output.
class RecipeChain {
 public:
  // With an empty list as its source, it starts from the first recipe's `like`. It stops at a step
  // that has errors.
  RecipeChain(Compilation& compilation, Recipes recipes, const RecipeSource& source);

  MigratedCheckpoint& output() { return output_; }
  const std::vector<std::unique_ptr<OpenedRecipe>>& steps() const { return steps_; }
  // The same values, in terms of the first step's origins.
  std::vector<Expr> in_origins(std::vector<Expr> values) const;

 private:
  LoadedCheckpoint as_source(const Recipe& next);
  void explain_shared_start(size_t first_diagnostic);
  void take_values_from_last_target();

  Compilation& compilation_;
  std::vector<std::unique_ptr<OpenedRecipe>> steps_;
  std::vector<std::unique_ptr<OutputBuilder>> earlier_outputs_;
  MigratedCheckpoint output_;
};

// Adds the steps before `version` that the stamp lacks, as far as `is_assumed` says that it has
// them.
void assume_steps(const Program& chain, size_t version, StampReading& reading,
                  const std::function<bool(size_t)>& is_assumed);

struct Loss {
  int origin = 0;
  Span span;           // Of the action after which the origin cannot be rebuilt.
  std::string reason;  // "drop loses critic.weight"
};

// The source tensors that running backwards could not rebuild, up to `most` of them.
std::vector<Loss> find_losses(const MigratedWeights& result, const RecipeChain& chain, size_t most);

// Makes the old weights of the new ones. What `planned` loses comes from `spare`, if that is given
// and has it, and is otherwise an `irreversible` error. It borrows all of its arguments.
Transform inverse_of(Compilation& compilation, const RecipeChain& forward,
                     const MigratedWeights& planned, const LoadedCheckpoint* spare);

// Checks that these recipes are the last in the stamp, and moves their params from there to the
// compilation. A source with no stamp is taken on trust.
void take_from_stamp(Compilation& compilation, Recipes recipes, Stamp& stamp);
// Plans the recipes from their `like`, inverts that plan, and applies it to the job's source.
MigratedCheckpoint run_backwards(Compilation& compilation, Recipes recipes);

// The job's source as it is, for a chain that has nothing to undo.
MigratedCheckpoint copy_through(Compilation& compilation, const Recipe& next);

}  // namespace regraft
