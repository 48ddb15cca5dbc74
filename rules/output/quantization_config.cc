#include "rules/output/quantization_config.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "engine/conventions/transformers.h"
#include "rules/output/config.h"
#include "rules/output/module_names.h"

namespace regraft {
namespace {

// A loader expects codes for each linear layer that the table does not list.
void list_plain_layers(Json& table, const std::string& method, const MigratedWeights& view,
                       bool is_new) {
  if (method == "mlx" || method.empty()) return;
  Json named = table;
  named[kMethodKey] = method;
  const QuantizationConfig config(named);
  const char* key = plain_layers_key(method);
  // A new list replaces the default, which is the head.
  const bool lists_all = is_new || (!table.value(key, Json()).is_array() && method != "gptq");
  std::vector<std::string> layers;
  bool has_change = is_new;
  for (const Tensor& tensor : view.tensors) {
    if (!is_plain_layer(tensor) || !config.settings_of(layer_name(tensor.name))) continue;
    has_change |= has_become_plain(tensor, view);
    if (lists_all || has_become_plain(tensor, view)) layers.push_back(layer_name(tensor.name));
  }
  // A head that has no tensor is tied, and is still a linear layer.
  const std::string head = layer_name(kLmHeadName);
  if (std::ranges::count(view.tensors, kLmHeadName, &Tensor::name) == 0 &&
      config.settings_of(head)) {
    const auto old = std::ranges::find(view.origins, kLmHeadName, &SourceTensor::name);
    const bool was_quantized = old != view.origins.end() && old->is_quantized;
    has_change |= was_quantized;
    if (lists_all || was_quantized) layers.push_back(head);
  }
  if (!has_change) return;
  if (lists_all && !table[key].is_array()) table[key] = Json::array();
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

// `Linear` would take in layers that the checkpoint does not show, such as a tied head, and
// transformers adds or removes the first segments of a name as it loads.
std::string target_of(const std::string& weight, bool is_llama) {
  std::string layer = layer_name(weight);
  if (is_llama) return layer;
  RE2::Replace(&layer, R"(^(model\.|language_model\.)*)", "");
  return R"(re:(model\.|language_model\.)*)" + RE2::QuoteMeta(layer) + "$";
}

void add_groups(Json& table, const std::vector<const Tensor*>& weights,
                const MigratedWeights& view) {
  const bool is_llama = !unfamiliar_layer(view);
  std::map<Json, Json> targets;  // By their settings.
  for (const Tensor* weight : weights) {
    if (weight->part_of->is_new)
      targets[*weight->part_of->settings].push_back(target_of(weight->name, is_llama));
  }
  const Json old_format = table.value("format", Json());
  Json groups = table.value("config_groups", Json());
  if (!groups.is_object()) groups = Json::object();
  for (Json& group : groups) {
    if (group.is_object() && group["format"].is_null()) group["format"] = old_format;
  }
  const bool is_one = groups.size() + targets.size() == 1;
  for (const auto& [settings, layers] : targets) {
    size_t number = groups.size();
    while (groups.contains(fmt::format("group_{}", number))) ++number;
    groups[fmt::format("group_{}", number)] = {
        {"targets", is_one && is_llama ? Json::array({"Linear"}) : layers},
        {"format", settings["format"]},
        {"weights", settings["weights"]}};
    table["format"] = is_one ? settings["format"] : Json("mixed-precision");
  }
  table["config_groups"] = std::move(groups);
}

// `table` is null if no weight keeps the source's scheme.
void add_new_weights(Json& table, const std::vector<const Tensor*>& weights,
                     const MigratedWeights& view) {
  const Json& first = *weights.front()->part_of->settings;
  const std::string method = quantization_method(first);
  for (const Tensor* weight : weights) {
    const Json& settings = *weight->part_of->settings;
    if (quantization_method(settings) == method &&
        (method == kCompressedTensors || reading_of(settings) == reading_of(first)))
      continue;
    refuse_quantized(
        fmt::format("{} and {} are quantized by different methods, and a config holds one",
                    weights.front()->name, weight->name),
        "`dequantize` all of the model first, and keep to one library's schemes");
  }
  const bool is_new = !table.is_object();
  if (is_new)
    table = method == kCompressedTensors
                ? Json{{kMethodKey, method}, {"quantization_status", "compressed"}}
                : first;
  if (method == kCompressedTensors) add_groups(table, weights, view);
  if (is_new) list_plain_layers(table, method, view, true);
}

}  // namespace

bool is_plain_layer(const Tensor& tensor) {
  return !tensor.part_of && tensor.value && tensor.value->shape.size() == 2 &&
         tensor.name.ends_with(".weight") && !is_embedding_table(tensor.name);
}

bool has_become_plain(const Tensor& tensor, const MigratedWeights& view) {
  const auto was_quantized = [&](int index) { return view.origins[index].is_quantized; };
  return is_plain_layer(tensor) &&
         (!view.origin_of(tensor) ||
          std::ranges::any_of(tensor.lineage.origin_list(), was_quantized));
}

const Tensor* unfamiliar_layer(const MigratedWeights& view) {
  const auto found = std::ranges::find_if(view.tensors, [](const Tensor& tensor) {
    return (tensor.holds_codes() || is_plain_layer(tensor)) && !is_llama_layer(tensor.name);
  });
  return found == view.tensors.end() ? nullptr : &*found;
}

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

Json reading_of(const Json& settings) {
  nlohmann::json reading;
  for (const char* key : {kMethodKey, "bits", "group_size", "desc_act", "checkpoint_format", "mode",
                          "weights", "weight_block_size", "load_in_4bit", "bnb_4bit_quant_type"})
    reading[key] = settings.value(key, Json());
  return reading;
}

void update_quantization(Report& report, Checkpoint& output, const MigratedWeights& result) {
  if (!result.plain_view || std::ranges::any_of(result.tensors, &Tensor::failed)) return;
  const MigratedWeights& view = *result.plain_view;
  const bool is_gone = has_lost_its_scheme(view);
  const auto note = [&](const char* kind, const std::string& name, const std::string& text = {}) {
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
    const bool keeps_some =
        std::ranges::any_of(weights, [](const Tensor* each) { return !each->part_of->is_new; });
    const std::vector<Json::json_pointer> places = quantization_places(config);
    Json& table =
        keeps_some && !places.empty() ? config[places[0]] : config[kQuantizationKey] = nullptr;
    add_new_weights(table, weights, view);
    note("config", kQuantizationKey, quantization_method(table));
  }
  if (config != old) put_file(output, {kConfigFile, {}, dump_json(config, 2) + "\n"});
}

}  // namespace regraft
