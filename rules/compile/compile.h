#pragma once

#include "rules/follow/follow.h"

namespace regraft {

// New weights, and the checkpoint that is built around them.
struct MigratedCheckpoint {
  MigratedWeights weights;
  std::unique_ptr<OutputBuilder> builder;
};

struct CompiledRecipe {
  std::unique_ptr<OpenedRecipe> recipe;
  MigratedCheckpoint output;
};

// Plans one recipe. The job's target and output apply to the last recipe of a chain only.
CompiledRecipe compile_recipe(Compilation& compilation, const Recipe& recipe,
                              const RecipeSource& source, bool is_last);

struct AssembleOptions {
  const LoadedCheckpoint* target = nullptr;
  const BoundRecipe* recipe = nullptr;  // Its `output` section is applied, if there is one.
  FollowOptions dependents{};
  std::optional<std::string>
      weights_entry{};  // Unless the recipe names one. Default: the source's.
  bool is_last = true;
  std::vector<Moves> moves{};  // Made in turn, where there is no recipe to give any.
  bool keeps_modules = false;  // As under `output.classes`.
  Json adapter_config{};       // In the place of the source's.
};

// Builds the output: the source, with new weights in the place of its own.
MigratedCheckpoint assemble(Compilation& compilation, const LoadedCheckpoint& source,
                            MigratedWeights weights, AssembleOptions options);

}  // namespace regraft
