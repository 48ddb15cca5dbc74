#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/gguf.h"
#include "engine/conventions/transformers.h"
#include "rules/compile/compile.h"
#include "rules/parse/sections.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

// Adds what the job names, and takes out the items that do not apply.
void complete(FollowOptions& options, Compilation& compilation, const LoadedCheckpoint& source,
              const std::vector<std::string>& dropped) {
  const Job& job = compilation.job;
  for (const std::string& name : job.follow) {
    if (std::ranges::count(options.follow, name, &FollowItem::entry) == 0)
      options.follow.push_back({name});
  }
  options.carry.insert(options.carry.end(), job.carry.begin(), job.carry.end());
  options.is_loaded_by_name = job.model() != nullptr;
  if (options.target)
    options.target_versions =
        module_versions(options.target->checkpoint->tree, options.target->weights.node);
  std::erase_if(options.follow, [&](const FollowItem& item) {
    if (is_within_any(item.entry, dropped)) return true;
    // An item for a network that is not there says nothing, so its entry is examined like any
    // other.
    if (!item.of || item.of == source.weights.entry || find_entry(*source.checkpoint, *item.of) ||
        source.file(*item.of))
      return false;
    if (find_entry(*source.checkpoint, item.entry)) {
      compilation.report.notes.push_back(
          fmt::format("{} is not followed, since the source has no {}", item.entry, *item.of));
    }
    return true;
  });
}

// Returns the node of the new weights. `asks_for_state_dict` means that no module is expected.
ValueId add_weights(Report& report, OutputBuilder& builder, const LoadedCheckpoint& source,
                    const MigratedWeights& weights, const FollowOptions& options,
                    bool asks_for_state_dict) {
  const ValueId old = source.weights.node;
  if (refill_module(builder, weights, old)) return old;
  const bool is_described = builder.output.format_details.contains(kWholeModuleDetail);
  const bool stays = is_described && !builder.output.has_data && builder.options.keeps_modules &&
                     !WeightChanges(weights, Parameters(weights)).names;
  if (!stays && (is_described || is_module(builder.tree(), old))) {
    builder.output.format_details.erase(kWholeModuleDetail);
    builder.options.not_stored.push_back(whole_module_text(source.weights.entry));
    report.entries.push_back({"entry", source.weights.entry, EntryRow::Change::moved,
                              "a state dict, and is a module no more", true});
  }
  if (asks_for_state_dict)
    std::erase(builder.options.not_stored, whole_module_text(source.weights.entry));
  return set_module_versions(builder.tree(), add_state_dict(builder, weights, old, options.target),
                             weights, options.target_versions, report.diagnostics);
}

// A dry run that names no output may be for any format.
void check_codes_are_stored(Compilation& compilation, const OutputOptions& options,
                            const MigratedWeights& weights) {
  const bool is_gguf = options.format.name == kGgufFormat;
  if (!is_gguf && !compilation.job.model() && !options.path) return;
  for (const Tensor& tensor : weights.tensors) {
    if (!tensor.value || tensor.failed) continue;
    const bool has_blocks = is_block_type(tensor.value->dtype);
    if (is_gguf ? has_blocks || !tensor.holds_codes() : !has_blocks) continue;
    compilation.report.diagnostics.push_back(
        {.code = Code::quantized,
         .message = is_gguf ? fmt::format("{} holds codes of {}, which llama.cpp cannot read",
                                          tensor.name, tensor.part_of->scheme->name)
                            : fmt::format("{} is {}, which only a GGUF can hold", tensor.name,
                                          dtype_name(tensor.value->dtype)),
         .tensor = tensor.name,
         .help = is_gguf ? "`dequantize` it, and then `quantize` to q8_0 or q4_0"
                         : "write a .gguf, or `dequantize` it"});
  }
}

}  // namespace

MigratedCheckpoint assemble(Compilation& compilation, const LoadedCheckpoint& source,
                            MigratedWeights weights, AssembleOptions options) {
  Report& report = compilation.report;
  const Arguments defaults(Yaml(), "output", output_keys(), "", report.diagnostics);
  const Scope no_names;
  const auto requested = options.is_last ? compilation.job.output : FileOutput{};
  const auto* files = std::get_if<FileOutput>(&requested);
  const Args keys =
      options.recipe && files ? options.recipe->output_keys() : Args(defaults, no_names);
  // A live model takes no more of `output`, but it resumes with the entries of the chain's last
  // version.
  const Args entry_keys =
      options.recipe && compilation.is_chain ? options.recipe->output_keys() : keys;
  auto builder = std::make_unique<OutputBuilder>(source, compilation.arena.graph);
  if (files) choose_options(compilation, *builder, source, *files, keys);
  builder->options.keeps_modules = (options.keeps_modules || keys.has("classes")) &&
                                   builder->options.format.name == "torch" &&
                                   !compilation.job.model();
  if (options.is_last) check_codes_are_stored(compilation, builder->options, weights);
  FollowOptions& dependents = options.dependents;
  dependents.target = options.target;
  complete(dependents, compilation, source, dropped_names(compilation.job, keys));
  dependents.apply(moves_of(entry_keys));
  // A later migration will take the order of these weights for that of the optimizer.
  if (!dependents.follow.empty()) put_in_model_order(weights);
  // A live model has its own extra state already, and that need not be plain data.
  if (!files)
    std::erase_if(weights.tensors,
                  [](const Tensor& tensor) { return tensor.extra && tensor.is_extra_from_target; });

  // Even after a file that cannot be read, the weights' diff is worth showing.
  attempt<Error>(report.diagnostics, [&] {
    const std::string entry = keys.has("weights")
                                  ? keys.text("weights")
                                  : options.weights_entry.value_or(source.weights.entry);
    const ValueId node = add_weights(report, *builder, source, weights, dependents,
                                     options.target || (keys.has("weights") && entry == "/"));
    at(keys.span("weights"),
       [&] { place_weights(report, builder->output, source.weights.entry, entry, node); });
    for (const Moves& moves : options.moves) move_entries(report, builder->output, moves);
    leave_out_entries(compilation, builder->output, keys);
    edit_entries(compilation, builder->output, source, entry_keys);
    if (!options.adapter_config.is_null())
      replace_adapter_config(report, builder->output, options.adapter_config);
    if (files) {
      arrange_side_files(
          compilation, *builder, source, options.target, weights, keys,
          options.recipe ? options.recipe->recipe().folder : Location(),
          std::ranges::any_of(dependents.follow, is_optimizer_file, &FollowItem::entry));
    }
    if (compilation.job.plans_base_of_adapter || weights.origins.empty() ||
        std::ranges::any_of(weights.tensors, &Tensor::failed))
      return;
    if (compilation.job.model()) {
      follow_live_state(compilation, *builder, source, weights, dependents, options.is_last);
    } else {
      follow_dependents(compilation, *builder, source, weights, dependents);
    }
    at(keys.span("classes"), [&] { rename_classes(compilation, *builder, keys); });
  });
  builder->output.format = builder->options.format.name;
  builder->output.has_order = weights.order != MigratedWeights::Order::lost;
  builder->finish();
  return {std::move(weights), std::move(builder)};
}

}  // namespace regraft
