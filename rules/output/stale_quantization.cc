// Judges a quantization_config as its loader would read it.

#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/transformers.h"
#include "rules/output/quantization_config.h"

namespace regraft {
namespace {

bool names_new_layers(const Json& table, const MigratedWeights& view) {
  return quantization_method(table) != "mlx" &&
         std::ranges::any_of(view.tensors, [&](const Tensor& tensor) {
           return tensor.part_of ? tensor.part_of->is_new : has_become_plain(tensor, view);
         });
}

std::optional<std::string> why_table_is_stale(const Json& table, const MigratedWeights& view) {
  const QuantizationConfig now(table);
  const QuantizationConfig before(view.quantization);
  for (const Tensor& tensor : view.tensors) {
    const bool is_quantized = tensor.holds_codes() && tensor.part_of->form;
    if (!is_quantized && (!is_plain_layer(tensor) || quantization_method(table) == "mlx")) continue;
    const SourceTensor* origin = view.origin_of(tensor);
    const std::string module = layer_name(tensor.name);
    const LayerSettings settings = now.settings_of(module);
    if (!now.unread_pattern().empty() && origin && origin->name != tensor.name)
      return fmt::format("it is not known whether {} matches {}", now.unread_pattern(), module);
    // Where the source's config seems wrong already, its loader goes by something else.
    if (origin && !view.quantization.empty() && origin->is_quantized == is_quantized &&
        !(is_quantized && tensor.part_of->is_new) &&
        !before.settings_of(layer_name(origin->name)) == is_quantized)
      continue;
    if (!is_quantized && settings) return fmt::format("it takes in {}, which is plain", module);
    if (is_quantized && !settings)
      return fmt::format("it leaves out {}, which is quantized", module);
    if (is_quantized && reading_of(*settings) != reading_of(*tensor.part_of->settings))
      return fmt::format("it gives {} other settings than its codes have", module);
  }
  return std::nullopt;
}

}  // namespace

void check_quantization(Diagnostics& diagnostics, const Checkpoint& output,
                        const MigratedWeights& result) {
  if (has_errors(diagnostics) || (!result.plain_view && !output.side_file(kConfigFile))) return;
  const MigratedWeights& view = result.as_plain();
  const Json config = read_config(output, kConfigFile).value_or(Json());
  const std::vector<Json::json_pointer> places = quantization_places(config);
  const std::vector<const Tensor*> weights = configured_weights(view);
  const auto warn = [&](Code code, std::string message, std::string help) {
    diagnostics.push_back({.severity = Severity::warning,
                           .code = code,
                           .message = std::move(message),
                           .help = std::move(help)});
  };
  const auto stale = [&](const std::string& what, const std::string& reason) {
    warn(Code::stale_config, fmt::format("{} may be stale: {}", what, reason),
         "set it under `output.config`, or add `allow: [stale-config]`");
  };
  const auto is_renamed = [&](const Tensor& tensor) {
    return tensor.holds_codes() && view.origin_of(tensor) &&
           view.origin_of(tensor)->name != tensor.name;
  };
  if (output.metadata.contains(kComfyMetadataKey) && std::ranges::any_of(view.tensors, is_renamed))
    stale(fmt::format("the metadata {}", kComfyMetadataKey),
          "it names layers that the rules rename");
  if (places.empty()) {
    const bool has_file = std::ranges::any_of(
        kQuantizationFiles, [&](const auto& each) { return output.side_file(each.first); });
    if (weights.empty() || has_file) return;
    if (!config.is_null())
      return stale(kConfigFile, fmt::format("it has no {}, and {} is quantized", kQuantizationKey,
                                            weights[0]->name));
    if (!weights[0]->part_of->is_new) return;
    return warn(Code::not_stored,
                fmt::format("the output has no {} for the {} that a loader needs", kConfigFile,
                            kQuantizationKey),
                "migrate a model's folder to a folder, or add `allow: [not-stored]`");
  }
  const Json& table = config.at(places[0]);
  const std::string what = fmt::format("{} in {}", places[0].to_string().substr(1), kConfigFile);
  if (has_lost_its_scheme(view) && weights.empty()) return stale(what, "no weight is quantized");
  if (result.plain_view) {
    if (const auto reason = why_table_is_stale(table, view)) return stale(what, *reason);
    const Tensor* layer = config.contains("model_type") && names_new_layers(table, view)
                              ? unfamiliar_layer(view)
                              : nullptr;
    if (layer) {
      warn(Code::stale_config,
           fmt::format("{} names layers as the checkpoint does, but a loader may give {} another "
                       "name or class, or fuse it",
                       what, layer->name),
           "load the result once, compare its outputs, and then add `allow: [stale-config]`");
    }
  }
  const auto is_unknown_and_changed = [&](const Tensor& tensor) {
    const SourceTensor* origin = view.origin_of(tensor);
    if (!origin || !origin->value || origin->is_quantized) return !origin && !result.plain_view;
    const bool is_suspect =
        !result.plain_view || is_float8(origin->value->dtype) || is_name_of_a_part(origin->name);
    return is_suspect && (origin->value != tensor.value || origin->is_average);
  };
  const auto changed = std::ranges::find_if(view.tensors, is_unknown_and_changed);
  if (changed == view.tensors.end() || (result.plain_view ? view.quantization : table).empty())
    return;
  warn(Code::quantized,
       fmt::format("{} says that the model is quantized ({}), in tensors that are not known, and "
                   "the rules change {}",
                   kConfigFile, quantization_method(table), changed->name),
       "dequantize it with its own library first, or add `allow: [quantized]`");
}

}  // namespace regraft
