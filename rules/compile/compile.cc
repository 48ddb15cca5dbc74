#include "rules/compile/compile.h"

#include <fmt/format.h>

#include <algorithm>

namespace regraft {
namespace {

// Object keys are searched one by one, so add these without a search.
Json shapes_of(const MigratedWeights& result) {
  Json shapes = Json::object();
  for (const Tensor& tensor : result.tensors) {
    if (tensor.value)
      shapes.get_ref<Json::object_t&>().emplace_back(tensor.name, tensor.value->shape);
  }
  return shapes;
}

void check_not_applied(Compilation& compilation, const OpenedRecipe& recipe,
                       const MigratedWeights& weights, size_t first_diagnostic) {
  const Checkpoint& source = *recipe.source().checkpoint;
  const auto is_this = [&](const AppliedRecipe& applied) {
    return applied.hash == recipe.recipe().hash && applied.params == recipe.params().as_json();
  };
  if (compilation.job.again || recipe.is_source_absent() ||
      std::ranges::none_of(source.stamp, is_this))
    return;
  Diagnostics& diagnostics = compilation.report.diagnostics;
  const auto own = diagnostics.begin() + static_cast<ptrdiff_t>(first_diagnostic);
  if (!changes_anything(weights) && !has_errors({own, diagnostics.end()})) return;
  // The recipe's other errors follow from this one.
  diagnostics.erase(own, diagnostics.end());
  throw FatalError(Code::already_applied,
                   fmt::format("{} was made by {}, with these params", source.path.string(),
                               recipe.recipe().name),
                   "use it as it is, or run the recipe on it once more with --again");
}

MigratedCheckpoint assemble_output(Compilation& compilation, OpenedRecipe& recipe,
                                   MigratedWeights weights, bool is_last) {
  recipe.define_output_variables([&] { return shapes_of(weights); });
  AssembleOptions options{.target = recipe.target_file(), .recipe = &recipe, .is_last = is_last};
  options.dependents.add(recipe);
  options.dependents.transform = [&](std::vector<SourceTensor> origins, Diagnostics& diagnostics) {
    return apply_rules(compilation, recipe, std::move(origins), diagnostics);
  };
  MigratedCheckpoint output = assemble(compilation, recipe.source(), std::move(weights), options);
  output.builder->output.stamp.push_back(
      {recipe.recipe().name, recipe.params().as_json(), recipe.recipe().hash});
  return output;
}

}  // namespace

CompiledRecipe compile_recipe(Compilation& compilation, const Recipe& recipe,
                              const RecipeSource& source, bool is_last) {
  Diagnostics& diagnostics = compilation.report.diagnostics;
  const size_t first_diagnostic = diagnostics.size();

  auto opened = std::make_unique<OpenedRecipe>(compilation, recipe, source, is_last);

  MigratedWeights weights =
      opened->is_source_absent()
          ? initialize_from_target(compilation, *opened)
          : apply_rules(compilation, *opened, origins_of(opened->parts(), compilation.arena.graph),
                        diagnostics);

  check_weights(compilation, *opened, weights);
  check_not_applied(compilation, *opened, weights, first_diagnostic);

  MigratedCheckpoint output = assemble_output(compilation, *opened, std::move(weights), is_last);
  remove_warnings(diagnostics, allowed_warnings(opened->keys()), first_diagnostic);
  return {std::move(opened), std::move(output)};
}

}  // namespace regraft
