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
  if (files) choose_options(compilation, *builder, *files, keys);

  // Even after a file that cannot be read, the weights' diff is worth showing.
  attempt<Error>(report.diagnostics, [&] {
    const std::string entry = files && keys.has("weights")
                                  ? keys.text("weights")
                                  : options.weights_entry.value_or(source.weights.entry);
    const ValueId state_dict = add_state_dict(*builder, weights, source.weights.node);
    at(keys.span("weights"),
       [&] { place_weights(report, builder->output, source.weights.entry, entry, state_dict); });
    if (files) {
      edit_entries(report, builder->output, keys);
      arrange_side_files(compilation, *builder, source, options.target, weights, keys,
                         options.recipe ? options.recipe->recipe().folder : Location());
    }
    if (weights.origins.empty() || std::ranges::any_of(weights.tensors, &Tensor::failed)) return;
    if (files) {
      std::erase_if(options.dependents.follow, [&](const FollowItem& item) {
        return is_within_any(item.entry, keys.texts("drop"));
      });
      follow_dependents(compilation, *builder, source, weights, options.dependents);
    } else if (std::get<ModelOutput>(requested).with_optimizer) {
      follow_live_optimizer(compilation, *builder, source, weights, options.dependents);
    }
  });
  builder->output.format = builder->options.format.name;
  builder->output.has_order = weights.has_order;
  builder->finish();
  return {std::move(weights), std::move(builder)};
}

}  // namespace regraft
