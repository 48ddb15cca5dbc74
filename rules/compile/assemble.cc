#include <algorithm>

#include "rules/compile/compile.h"
#include "rules/parse/sections.h"
#include "rules/syntax/reject.h"

namespace regraft {

MigratedCheckpoint assemble(Compilation& compilation, const LoadedCheckpoint& source,
                            MigratedWeights weights, AssembleOptions options) {
  Report& report = compilation.report;
  const Arguments defaults(Yaml(), "output", output_keys(), "", report.diagnostics);
  const Scope no_names;
  const Args keys = options.recipe ? options.recipe->output_keys() : Args(defaults, no_names);
  const auto requested = options.is_last ? compilation.job.output : FileOutput{};
  const auto* files = std::get_if<FileOutput>(&requested);
  auto builder = std::make_unique<OutputBuilder>(source, compilation.arena.graph);
  if (files) choose_options(compilation, *builder, source, *files, keys);
  FollowOptions& dependents = options.dependents;
  for (const std::string& name : compilation.job.follow) {
    if (std::ranges::count(dependents.follow, name, &FollowItem::entry) == 0)
      dependents.follow.push_back({name});
  }
  dependents.carry.insert(dependents.carry.end(), compilation.job.carry.begin(),
                          compilation.job.carry.end());
  // An item for a network that is not there says nothing, so its entry is examined like any other.
  std::erase_if(dependents.follow, [&](const FollowItem& item) {
    if (!item.of || item.of == source.weights.entry || find_entry(*source.checkpoint, *item.of) ||
        source.file(*item.of))
      return false;
    if (find_entry(*source.checkpoint, item.entry)) {
      report.notes.push_back(
          fmt::format("{} is not followed, since the source has no {}", item.entry, *item.of));
    }
    return true;
  });
  // A live model has its own extra state already, and that need not be plain data.
  if (!files)
    std::erase_if(weights.tensors,
                  [](const Tensor& tensor) { return tensor.extra && tensor.is_extra_from_target; });
  dependents.target = options.target;
  dependents.is_loaded_by_name = !files;
  if (options.target)
    dependents.target_versions =
        module_versions(options.target->checkpoint->tree, options.target->weights.node);
  // A later migration will take the order of these weights for that of the optimizer.
  if (!dependents.follow.empty()) put_in_model_order(weights);

  // Even after a file that cannot be read, the weights' diff is worth showing.
  attempt<Error>(report.diagnostics, [&] {
    const std::string entry = files && keys.has("weights")
                                  ? keys.text("weights")
                                  : options.weights_entry.value_or(source.weights.entry);
    const ValueId state_dict = set_module_versions(
        builder->tree(), add_state_dict(*builder, weights, source.weights.node, options.target),
        weights, dependents.target_versions, report.diagnostics);
    if (options.target || (keys.has("weights") && entry == "/")) {
      std::erase(builder->options.not_stored, whole_module_text(source.weights.entry));
    } else if (builder->output.format_details.erase(kWholeModuleDetail) > 0 ||
               is_module(source.checkpoint->tree, source.weights.node)) {
      builder->options.not_stored.push_back(whole_module_text(source.weights.entry));
    }
    at(keys.span("weights"),
       [&] { place_weights(report, builder->output, source.weights.entry, entry, state_dict); });
    if (files) {
      edit_entries(compilation, builder->output, keys);
      arrange_side_files(compilation, *builder, source, options.target, weights, keys,
                         options.recipe ? options.recipe->recipe().folder : Location());
    }
    if (weights.origins.empty() || std::ranges::any_of(weights.tensors, &Tensor::failed)) return;
    if (files) {
      std::erase_if(dependents.follow, [&](const FollowItem& item) {
        return is_within_any(item.entry, dropped_names(compilation.job, keys));
      });
      follow_dependents(compilation, *builder, source, weights, dependents);
    } else if (std::get<ModelOutput>(requested).with_optimizer) {
      follow_live_optimizer(compilation, *builder, source, weights, dependents);
    }
  });
  builder->output.format = builder->options.format.name;
  builder->output.has_order = weights.order != MigratedWeights::Order::lost;
  builder->finish();
  return {std::move(weights), std::move(builder)};
}

}  // namespace regraft
