// Keeps a quantization_config true of the weights beside it.

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "engine/conventions/transformers.h"
#include "rules/output/config.h"
#include "rules/output/module_names.h"

namespace regraft {
namespace {

constexpr const char* kComfyMetadataKey = "_quantization_metadata";

bool is_plain_layer(const Tensor& tensor) {
  return !tensor.part_of && tensor.value && tensor.value->shape.size() == 2 &&
         tensor.name.ends_with(".weight") &&
         (!is_token_embedding(tensor.name) || may_be_linear_layer(tensor.name));
}

// Those that the config must speak of. GGUF has none, and ComfyUI's FP8 needs none.
std::vector<const Tensor*> configured_weights(const MigratedWeights& view) {
  std::vector<const Tensor*> weights;
  for (const Tensor& tensor : view.tensors) {
    if (tensor.holds_codes() && !quantization_method(*tensor.part_of->settings).empty())
      weights.push_back(&tensor);
  }
  return weights;
}

bool has_lost_its_scheme(const MigratedWeights& view) {
  const auto keeps_it = [](const Tensor& tensor) {
    return tensor.part_of ? !tensor.part_of->is_new : is_name_of_a_part(tensor.name);
  };
  return std::ranges::any_of(view.origins, &SourceTensor::is_quantized) &&
         std::ranges::none_of(view.tensors, keeps_it);
}

// A loader expects codes for each linear layer that the table does not list.
void list_plain_layers(Json& table, const std::string& method, const MigratedWeights& view,
                       bool is_new) {
  Json named = table;
  named[kMethodKey] = method;
  const QuantizationConfig config(named);
  const char* key = plain_layers_key(method);
  // A list replaces the default, which is the head, tied or not.
  const bool needs_head = !table.value(key, Json()).is_array() && method != "gptq";
  std::vector<std::string> layers;
  bool has_change = is_new;
  bool has_head = false;
  for (const Tensor& tensor : view.tensors) {
    has_head |= tensor.name == kLmHeadName;
    if (!is_plain_layer(tensor) || !config.settings_of(layer_name(tensor.name))) continue;
    const SourceTensor* origin = view.origin_of(tensor);
    const bool is_changed =
        std::ranges::any_of(tensor.lineage.origin_list(),
                            [&](int i) { return view.origins[i].is_quantized; }) ||
        !origin;
    has_change |= is_changed;
    if (is_changed || needs_head) layers.push_back(layer_name(tensor.name));
  }
  if (!has_change || method == "mlx" || method.empty()) return;
  if (needs_head && !has_head) layers.push_back(layer_name(kLmHeadName));
  if (needs_head) table[key] = Json::array();
  for (const std::string& layer : layers) {
    if (method != "gptq") {
      table[key].push_back(layer);
      continue;
    }
    // The first rule that matches holds.
    Json rules = {{"-:^" + RE2::QuoteMeta(layer) + "$", Json::object()}};
    if (table["dynamic"].is_object()) rules.update(table["dynamic"]);
    table["dynamic"] = std::move(rules);
  }
}

void follow_names(Json& table, const std::string& method, const MigratedWeights& view) {
  const ModuleNames plain(view, false);
  const ModuleNames quantized(view, true);
  for (auto& [key, value] : table.get_ref<Json::object_t&>()) {
    if (std::ranges::count(kPlainLayersKeys, key) > 0) value = plain.follow(value);
    if (key == "modules_in_block_to_quantize" || key == "block_name_to_quantize")
      value = quantized.follow(value);
    if (key != "config_groups" || !value.is_object()) continue;
    for (Json& group : value) {
      if (group.contains("targets")) group["targets"] = quantized.follow(group["targets"]);
    }
  }
  if (method == "mlx") {
    for (const Json old = std::exchange(table, Json::object()); const auto& item : old.items()) {
      const bool is_layer = item.value().is_object() || item.value().is_boolean();
      const Json own = Json::array({item.key()});
      for (const Json& name :
           is_layer ? (item.value() == false ? plain : quantized).follow(own) : own)
        table[text_of(name)] = item.value();
    }
  }
  list_plain_layers(table, method, view, false);
}

Json new_table(const std::vector<const Tensor*>& weights, const MigratedWeights& view) {
  const Json& first = *weights.front()->part_of->settings;
  const std::string method = quantization_method(first);
  std::map<Json, Json> targets;  // By their settings.
  for (const Tensor* weight : weights) {
    const Json& settings = *weight->part_of->settings;
    if (!weight->part_of->is_new || quantization_method(settings) != method) {
      refuse_quantized(
          fmt::format("{} and {} are quantized by different methods, and a config holds one",
                      weights.front()->name, weight->name),
          "`dequantize` all of the model first, and keep to one library's schemes");
    }
    targets[settings].push_back(layer_name(weight->name));
  }
  Json table = first;
  if (method == kCompressedTensors) {
    table = {{kMethodKey, method},
             {"format", targets.size() > 1 ? Json("mixed-precision") : first["format"]},
             {"quantization_status", "compressed"}};
    for (const auto& [settings, layers] : targets) {
      table["config_groups"]["group_" + std::to_string(table["config_groups"].size())] = {
          {"targets", targets.size() > 1 ? layers : Json::array({"Linear"})},
          {"format", settings["format"]},
          {"weights", settings["weights"]}};
    }
  }
  list_plain_layers(table, method, view, true);
  return table;
}

// The settings that tell how codes are read.
Json reading_of(const Json& settings) {
  nlohmann::json reading;
  for (const char* key : {kMethodKey, "bits", "group_size", "desc_act", "checkpoint_format", "mode",
                          "weights", "weight_block_size", "load_in_4bit"})
    reading[key] = settings.value(key, Json());
  return reading;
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

void update_quantization(Report& report, Checkpoint& output, const MigratedWeights& result) {
  if (!result.plain_view || std::ranges::any_of(result.tensors, &Tensor::failed)) return;
  const MigratedWeights& view = *result.plain_view;
  const bool is_gone = has_lost_its_scheme(view);
  const auto note = [&](const char* kind, const std::string& name, std::string text = {}) {
    report.entries.push_back(
        {kind, name, text.empty() ? EntryRow::Change::dropped : EntryRow::Change::set, text});
  };
  const auto follow = [&](Json& table, const std::string& method, const char* kind,
                          const std::string& name) {
    const Json old = table;
    follow_names(table, method, view);
    if (table != old) note(kind, name, "its names of layers follow the rules");
  };
  if (is_gone && output.metadata.erase(kComfyMetadataKey) > 0) note("metadata", kComfyMetadataKey);
  for (const auto& [name, method] : kQuantizationFiles) {
    const SideFile* file = output.side_file(name);
    if (file && is_gone) {
      std::erase_if(output.side_files,
                    [&, own = name](const SideFile& each) { return each.name == own; });
      note("file", name);
    } else if (file && (file->path || file->content)) {
      const Json old = read_config(output, name).value();
      Json content = old;
      if (old.is_object()) follow(content[place_in_file(old)], method, "file", name);
      if (content != old) put_file(output, {name, {}, dump_json(content, 2) + "\n"});
    }
  }

  const Json old = read_config(output, kConfigFile).value_or(Json());
  Json config = old;
  for (const Json::json_pointer& place : quantization_places(old)) {
    const std::string key = place.to_string().substr(1);
    if (is_gone) {
      config[place.parent_pointer()].erase(place.back());
      note("config", key);
    } else {
      follow(config[place], quantization_method(config[place]), "config", key);
    }
  }
  const std::vector<const Tensor*> weights = configured_weights(view);
  if (config.is_object() &&
      std::ranges::any_of(weights, [](const Tensor* each) { return each->part_of->is_new; })) {
    config[kQuantizationKey] = new_table(weights, view);
    note("config", kQuantizationKey, quantization_method(config[kQuantizationKey]));
  }
  if (config != old) put_file(output, {kConfigFile, {}, dump_json(config, 2) + "\n"});
}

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
    if (const auto reason = why_table_is_stale(table, view)) stale(what, *reason);
    return;
  }
  const auto has_new_value = [&](const Tensor& tensor) {
    return !result.origin_of(tensor) || result.origin_of(tensor)->value != tensor.value ||
           result.origin_of(tensor)->is_average;
  };
  const auto changed = std::ranges::find_if(result.tensors, has_new_value);
  if (changed == result.tensors.end() || table.empty()) return;
  warn(Code::quantized,
       fmt::format("{} says that the model is quantized ({}), in tensors that are not known, and "
                   "the rules change {}",
                   kConfigFile, quantization_method(table), changed->name),
       "dequantize it with its own library first, or add `allow: [quantized]`");
}

}  // namespace regraft
