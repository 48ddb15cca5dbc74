#include "rules/compile/compile.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "engine/core/errors.h"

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
  const auto is_this = [&](const AppliedRecipe& applied) {
    return recipe.recipe().has_form(applied.hash) && (applied.how == AppliedRecipe::How::declared ||
                                                      applied.params == recipe.params().as_json());
  };
  const Checkpoint& source = *recipe.source().checkpoint;
  if (compilation.job.again || recipe.is_source_absent() ||
      std::ranges::none_of(read_stamp(source).recipes, is_this))
    return;
  Diagnostics& diagnostics = compilation.report.diagnostics;
  const auto own = diagnostics.begin() + static_cast<ptrdiff_t>(first_diagnostic);
  if (!changes_anything(weights) && !has_errors({own, diagnostics.end()})) return;
  // The recipe's other errors follow from this one.
  diagnostics.erase(own, diagnostics.end());
  throw FatalError(Code::already_applied,
                   fmt::format("{} was made by {}", source.path.string(), recipe.recipe().name),
                   "use it as it is, or run the recipe on it once more with --again");
}

// A source in another floating dtype than its `like` has had its warning, and stays in that dtype.
void pardon_dtypes(Diagnostics& diagnostics, size_t first, const MigratedWeights& weights) {
  std::unordered_set<std::string_view> others;
  for (const Diagnostic& each : std::span(diagnostics).subspan(first)) {
    if (each.code == Code::source_mismatch && each.severity == Severity::warning && each.tensor)
      others.insert(*each.tensor);
  }
  std::unordered_set<std::string> pardoned;
  for (const Tensor& tensor : weights.tensors) {
    const SourceTensor* origin = others.empty() ? nullptr : weights.origin_of(tensor);
    if (origin && tensor.value && is_floating(tensor.value->dtype) && others.contains(origin->name))
      pardoned.insert(tensor.name);
  }
  std::erase_if(diagnostics, [&](const Diagnostic& each) {
    return each.code == Code::dtype && pardoned.contains(each.tensor.value_or(""));
  });
}

MigratedCheckpoint assemble_output(Compilation& compilation, OpenedRecipe& recipe,
                                   MigratedWeights weights, bool is_last) {
  recipe.define_output_variables([&] { return shapes_of(weights); });
  AssembleOptions options{.target = recipe.target_file(), .recipe = &recipe, .is_last = is_last};
  const bool is_identity = recipe.recipe().is_identity;
  if (is_identity) options.recipe = nullptr;
  options.keeps_modules = is_identity;
  if (!is_identity || options.target) options.dependents.add(recipe);
  if (is_identity) options.dependents.apply(moves_of(recipe.output_keys()));
  options.dependents.transform = [&](std::vector<SourceTensor> origins, Diagnostics& diagnostics) {
    return apply_rules(compilation, recipe, std::move(origins), diagnostics);
  };
  return assemble(compilation, recipe.source(), std::move(weights), options);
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

  if (compilation.is_chain && !(is_last && compilation.job.target))
    pardon_dtypes(diagnostics, first_diagnostic, weights);
  check_weights(compilation, *opened, weights, is_last);
  if (!compilation.is_chain && !compilation.job.sources.empty())
    check_not_applied(compilation, *opened, weights, first_diagnostic);

  MigratedCheckpoint output = assemble_output(compilation, *opened, std::move(weights), is_last);
  remove_warnings(diagnostics, allowed_warnings(opened->keys()), first_diagnostic);
  return {std::move(opened), std::move(output)};
}

}  // namespace regraft
