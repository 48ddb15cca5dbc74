#include "engine/conventions/quantization.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <cstring>
#include <map>

namespace regraft {
namespace {

std::vector<std::string> texts_in(const Json& value) {
  std::vector<std::string> texts;
  for (const Json& item : value.is_array() ? value : Json::array({value})) {
    if (item.is_string()) texts.push_back(item.get<std::string>());
    if (item.is_array()) std::ranges::move(texts_in(item), std::back_inserter(texts));
  }
  return texts;
}

std::string exactly(const std::string& name) { return "^" + RE2::QuoteMeta(name) + "$"; }

// As Python's re.match.
std::string from_the_start(std::string pattern) {
  RE2::GlobalReplace(&pattern, R"(\\Z)", R"(\\z)");
  return "^(?:" + pattern + ")";
}

// Each library reads the items of its lists in its own way.
std::string layer_pattern(const std::string& method, const std::string& item) {
  if (method == kCompressedTensors)
    return item.starts_with("re:") ? from_the_start(item.substr(3)) : exactly(item);
  if (method == "awq") return RE2::QuoteMeta(item);
  if (method != "modelopt" && method != "quark")
    return from_the_start(item) + "|" + RE2::QuoteMeta(item) + "$";
  std::string glob = exactly(item);
  RE2::GlobalReplace(&glob, R"(\\\*)", ".*");
  return glob;
}

bool is_about_names(const std::string& key) {
  return std::ranges::count(kPlainLayersKeys, key) > 0 || key == "config_groups" ||
         key == "dynamic" || key == "modules_in_block_to_quantize" ||
         key == "block_name_to_quantize";
}

LayerSettings overridden(Json settings, const Json& own) {
  if (own.is_object()) settings.update(own);
  settings.erase("targets");
  return std::make_shared<const Json>(std::move(settings));
}

}  // namespace

bool holds_weight_shape(std::string_view name, const TensorInfo& info) {
  constexpr int64_t kMostBytes = 4096;
  if (!is_integer(info.dtype) || info.shape.size() > 1 || info.size_bytes() > kMostBytes)
    return false;
  return name.ends_with("weight_shape") || name.ends_with("weight_format") ||
         name.find(".quant_state.bitsandbytes__") != std::string_view::npos;
}

std::vector<int64_t> content_integers(std::string_view bytes, DType dtype) {
  const auto width = static_cast<size_t>(size_bytes(dtype));
  std::vector<int64_t> numbers(bytes.size() / width);
  for (size_t i = 0; i < numbers.size(); ++i) std::memcpy(&numbers[i], &bytes[i * width], width);
  return numbers;
}

std::vector<Json::json_pointer> quantization_places(const Json& config) {
  std::vector<Json::json_pointer> places;
  std::vector<Json::json_pointer> tables(config.is_object() ? 1 : 0);
  for (size_t next = 0; next < tables.size(); ++next) {
    for (const auto& [key, value] : config.at(tables[next]).get_ref<const Json::object_t&>()) {
      if (!value.is_object()) continue;
      const bool is_mlx = key == "quantization" && value.contains("group_size");
      (key == kQuantizationKey || is_mlx ? places : tables).push_back(tables[next] / key);
    }
  }
  return places;
}

Json without_quantization(Json config) {
  for (const Json::json_pointer& place : quantization_places(config))
    config[place.parent_pointer()].erase(place.back());
  return config;
}

std::string quantization_method(const Json& table) {
  const Json method = table.value(kMethodKey, Json());
  if (method.is_string()) return method.get<std::string>();
  if (table.contains("load_in_4bit") || table.contains("load_in_8bit")) return "bitsandbytes";
  return table.contains("bits") && table.contains("group_size") ? "mlx" : "";
}

const char* plain_layers_key(const std::string& method) {
  if (method == kCompressedTensors || method == "modelopt") return "ignore";
  if (method == "quark") return "exclude";
  return method == "bitsandbytes" ? "llm_int8_skip_modules" : "modules_to_not_convert";
}

QuantizationConfig::QuantizationConfig(const Json& table) {
  const std::string method = quantization_method(table);
  Json common = Json::object();
  std::map<Json, std::vector<std::string>> mlx_layers;
  for (const auto& [key, value] : table.get_ref<const Json::object_t&>()) {
    if (method == "mlx" && (value.is_object() || value.is_boolean())) {
      mlx_layers[value].push_back(exactly(key));
    } else if (!is_about_names(key)) {
      common[key] = value;
    }
  }
  common[kMethodKey] = method;
  common_ = overridden(common, {});

  for (const char* key : kPlainLayersKeys) {
    std::vector<std::string> patterns = texts_in(table.value(key, Json()));
    for (std::string& item : patterns) item = layer_pattern(method, item);
    choose(patterns, nullptr);
  }
  for (const auto& [own, patterns] : mlx_layers)
    choose(patterns, own == false ? nullptr : overridden(common, own));
  const Json dynamic = table.value("dynamic", Json());
  for (const auto& rule : dynamic.items()) {
    const std::string& key = rule.key();
    const bool excludes = key.starts_with("-:");
    choose({from_the_start(key.substr(excludes || key.starts_with("+:") ? 2 : 0))},
           excludes ? nullptr : overridden(common, rule.value()));
  }
  if (method == kCompressedTensors) {
    add_groups(table.value("config_groups", Json()));
    return;
  }
  std::vector<std::string> layers = texts_in(table.value("modules_in_block_to_quantize", Json()));
  for (std::string& layer : layers) layer = RE2::QuoteMeta(layer) + "$";
  const std::vector<std::string> blocks = texts_in(table.value("block_name_to_quantize", Json()));
  choose({fmt::format("^{}.*(?:{})", blocks.empty() ? "" : RE2::QuoteMeta(blocks[0]),
                      fmt::join(layers, "|"))},
         common_);
}

// A name goes before a pattern, and that before a class.
void QuantizationConfig::add_groups(const Json& groups) {
  const auto rank_of = [](const std::string& target) {
    return target == "Linear" || target == "Embedding" ? 2 : target.starts_with("re:") ? 1 : 0;
  };
  const Json common = *common_;
  for (const auto& [rank, for_class] :
       {std::pair(0, ""), {1, ""}, {2, "Embedding"}, {2, "Linear"}}) {
    for (const Json& group : groups) {
      if (!group.is_object() || !group.value("weights", Json()).is_object()) continue;
      std::vector<std::string> patterns;
      for (const std::string& target : texts_in(group.value("targets", Json()))) {
        if (rank_of(target) != rank || (rank == 2 && target != for_class)) continue;
        patterns.push_back(rank < 2             ? layer_pattern(kCompressedTensors, target)
                           : target == "Linear" ? ""
                                                : "embed_tokens$|embeddings$|wte$");
      }
      choose(patterns, overridden(common, group));
      if (groups.size() == 1) common_ = overridden(common, group);
    }
  }
}

// One pattern for a whole list keeps the time linear in the number of layers.
void QuantizationConfig::choose(const std::vector<std::string>& patterns, LayerSettings settings) {
  constexpr int64_t kPatternBytes = int64_t{256} << 20;
  RE2::Options options(RE2::Quiet);
  options.set_max_mem(kPatternBytes);
  std::vector<std::string> readable;
  for (const std::string& pattern : patterns) {
    if (RE2(pattern, options).ok()) {
      readable.push_back("(?:" + pattern + ")");
    } else {
      unread_pattern_ = pattern;
    }
  }
  if (readable.empty()) return;
  choices_.push_back(
      {std::make_shared<const RE2>(fmt::format("{}", fmt::join(readable, "|")), options),
       std::move(settings)});
}

LayerSettings QuantizationConfig::settings_of(const std::string& module) const {
  for (const Choice& choice : choices_) {
    if (RE2::PartialMatch(module, *choice.modules)) return choice.settings;
  }
  return nullptr;
}

LayerSettings QuantizationConfig::settings_of_quantized(const std::string& module) const {
  for (const Choice& choice : choices_) {
    if (choice.settings && RE2::PartialMatch(module, *choice.modules)) return choice.settings;
  }
  return common_;
}

}  // namespace regraft
