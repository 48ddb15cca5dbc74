#include "engine/conventions/transformers.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/core/yaml.h"

namespace regraft {

bool is_training_file(std::string_view name) {
  static const RE2 names(
      R"((optimizer|scheduler|scaler|rng_state|random_states|custom_checkpoint|training_args|trainer_state)(_\d+)?\.(pth?|bin|pkl|json))");
  return RE2::FullMatch(std::string(name), names);
}

bool is_further_model_file(std::string_view name) {
  static const RE2 names(R"(model_\d+\.safetensors|pytorch_model_\d+\.bin)");
  return RE2::FullMatch(std::string(name), names);
}

bool is_tokenizer_file(std::string_view name) {
  return name.starts_with("tokenizer.") || name.starts_with("vocab.") || name == "spiece.model";
}

bool is_token_embedding(std::string_view name) {
  static const RE2 tables(R"(embed|token_embd|(wte|shared)\.weight$)");
  static const RE2 others("pos|type|patch|proj|time");
  return RE2::PartialMatch(std::string(name), tables) &&
         !RE2::PartialMatch(std::string(name), others);
}

bool is_embedding_table(std::string_view name) {
  static const RE2 tables(
      R"((emb(ed(ding)?)?s?|embed_(tokens|in|positions)\w*|wte|wpe|shared|relative_attention_bias)(\.\d+)?\.weight$)");
  return RE2::PartialMatch(std::string(name), tables);
}

bool may_be_quantized(std::string_view name) {
  static const RE2 others(
      R"(router\.|(^|\.)gate\.weight$|embed_out|\.lm_head\.|DenseReluDense\.wo\.)");
  return name.ends_with(".weight") && !is_embedding_table(name) &&
         !RE2::PartialMatch(std::string(name), others);
}

bool is_llama_layer(std::string_view name) {
  static const RE2 layers(R"((model\.layers\.\d+\.(self_attn|mlp)\.\w+_proj|lm_head)\.weight)");
  return RE2::FullMatch(std::string(name), layers);
}

bool has_conv1d_layers(const Json& config) {
  const Json type = config.is_object() ? config.value("model_type", Json()) : Json();
  return type == "gpt2" || type == "openai-gpt" || type == "imagegpt";
}

bool has_inputs_first(const Json& config, std::string_view name, bool is_stacked) {
  static const RE2 layers(R"(\b(c_attn|q_attn|c_proj|c_fc)\.weight$)");
  if (!config.is_object() || (!is_stacked && !RE2::PartialMatch(std::string(name), layers)))
    return false;
  const Json type = config.value("model_type", Json());
  if (is_stacked
          ? type == "gpt_oss" || type == "openai_privacy_filter"
          : has_conv1d_layers(config) || type == "decision_transformer" || type == "clvp_decoder")
    return true;
  return std::any_of(config.begin(), config.end(),
                     [&](const Json& inner) { return has_inputs_first(inner, name, is_stacked); });
}

std::vector<std::string> places_of_key(const Json& config, const std::string& key) {
  std::vector<std::string> places;
  for (const std::string& place : {key, "text_config/" + key}) {
    if (config.contains(Json::json_pointer("/" + place))) places.push_back(place);
  }
  return places;
}

size_t trainer_group(std::string_view name, const Shape& shape, bool has_layer_norms) {
  static const RE2 undecayed(R"((?i)bias|layernorm|rmsnorm|(^|[._])norm($|\.))");
  const bool is_layer_norm = has_layer_norms && shape.size() == 1 && name.ends_with(".weight");
  return is_layer_norm || RE2::PartialMatch(std::string(name), undecayed) ? 1 : 0;
}

std::optional<Json> read_config(const Checkpoint& checkpoint, std::string_view name) {
  const SideFile* file = checkpoint.side_file(name);
  // A description that stands for no folder in particular has one config, whatever it is called.
  if (!file && checkpoint.format == "description") file = checkpoint.side_file(kConfigFile);
  if (!file) return std::nullopt;
  if (!file->content && !file->path) {
    if (name == kConfigFile) return std::nullopt;
    throw BadInput(fmt::format("{} lacks the content of {}", checkpoint.path.string(), name),
                   "describe the checkpoint again, with --recipe");
  }
  const auto text = file->content
                        ? std::make_shared<const TextFile>(TextFile{file->name, *file->content})
                        : read_text_file(*file->path);
  if (lower_case(file->name).ends_with(".json")) return parse_json(text->text, text->path);
  return to_json(parse_yaml(text, Code::bad_input));
}

std::optional<DType> config_dtype(const Json& config) {
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (!config.contains(key) || !config[key].is_string()) continue;
    const std::optional<DType> dtype = parse_dtype(config[key].get<std::string>());
    if (dtype && is_floating(*dtype) && !is_float8(*dtype) && dtype != DType::any_float)
      return dtype;
  }
  return config.contains("text_config") ? config_dtype(config["text_config"]) : std::nullopt;
}

bool update_dtypes(Json& config, DType dtype) {
  bool is_changed = false;
  for (auto& [key, value] : config.get_ref<Json::object_t&>()) {
    if (value.is_object()) is_changed |= update_dtypes(value, dtype);
    if ((key != "dtype" && key != "torch_dtype") || !value.is_string()) continue;
    const std::optional<DType> old = parse_dtype(value.get<std::string>());
    if (!old || !is_floating(*old) || old == dtype) continue;
    value = dtype_name(dtype);
    is_changed = true;
  }
  return is_changed;
}

}  // namespace regraft
