#include "engine/conventions/peft.h"

#include <re2/re2.h>

#include <array>

#include "engine/core/text.h"

namespace regraft {
namespace {

constexpr std::array<std::pair<std::string_view, LoraPart>, 17> kEndings = {{
    {".lora_A.weight", LoraPart::a},
    {".lora_B.weight", LoraPart::b},
    {".lora_B.bias", LoraPart::bias},
    {".lora_embedding_A", LoraPart::a},
    {".lora_embedding_B", LoraPart::b},
    {".lora_magnitude_vector", LoraPart::magnitude},
    {".lora_magnitude_vector.weight", LoraPart::magnitude},
    {".token_adapter.trainable_tokens_delta", LoraPart::tokens},
    // kohya's
    {".lora_down.weight", LoraPart::a},
    {".lora_up.weight", LoraPart::b},
    {".alpha", LoraPart::alpha},
    // Those of diffusers before it used PEFT
    {"_lora.down.weight", LoraPart::a},
    {"_lora.up.weight", LoraPart::b},
    {".lora.down.weight", LoraPart::a},
    {".lora.up.weight", LoraPart::b},
    {".lora_linear_layer.down.weight", LoraPart::a},
    {".lora_linear_layer.up.weight", LoraPart::b},
}};

}  // namespace

LoraName parse_lora_name(const std::string& name) {
  static const RE2 kohya(R"(lora_(unet|transformer|te\d?)_(.*))");
  static const RE2 diffusers(R"((unet|transformer|diffusion_model|text_encoder(?:_\d)?)\.(.*))");
  static const RE2 processor(R"(\.processor(\.\w+)$)");
  static const RE2 copies(R"(\.(modules_to_save|original_module)\.)");
  static const RE2 wrapper(R"(\.(token_adapter\.)?base_layer\b)");
  LoraName parsed{.path = name};
  std::string& path = parsed.path;
  const bool is_peft = name.starts_with(kPeftPrefix);
  if (is_peft) path.erase(0, kPeftPrefix.size());
  parsed.has_underscores = RE2::FullMatch(name, kohya, &parsed.network, &path);
  RE2::FullMatch(name, diffusers, &parsed.network, &path);
  for (const auto& [ending, part] : kEndings) {
    // In PEFT's files, `alpha` can only be a parameter of the model.
    if (!path.ends_with(ending) || (is_peft && part == LoraPart::alpha)) continue;
    path.resize(path.size() - ending.size());
    parsed.part = part;
    parsed.is_embedding = ending.starts_with(".lora_embedding");
    break;
  }
  if (RE2::Replace(&path, processor, R"(\1)") && path.ends_with(".to_out")) path += ".0";
  if (RE2::Replace(&path, copies, ".")) parsed.part = LoraPart::spare;
  constexpr std::string_view kWrapper = ".base_layer";
  for (; path.ends_with(kWrapper); ++parsed.wrappers) path.resize(path.size() - kWrapper.size());
  RE2::GlobalReplace(&path, wrapper, "");
  return parsed;
}

std::optional<Json> lora_metadata(const std::map<std::string, std::string>& metadata,
                                  const std::string& path) {
  const auto found = metadata.find("lora_adapter_metadata");
  if (found == metadata.end()) return std::nullopt;
  return parse_json(found->second, "the metadata of " + path);
}

const std::map<std::string, LoraOption>& lora_options() {
  static const auto options = [] {
    std::map<std::string, LoraOption> all;
    for (const char* key : {"astra_config",
                            "auto_mapping",
                            "base_model_name_or_path",
                            "bias",
                            "corda_config",
                            "ensure_weight_tying",
                            "eva_config",
                            "exclude_modules",
                            "inference_mode",
                            "layers_pattern",
                            "layers_to_transform",
                            "loftq_config",
                            "lora_dropout",
                            "lora_ga_config",
                            "megatron_core",
                            "peft_version",
                            "qalora_group_size",
                            "r",
                            "rank_pattern",
                            "revision",
                            "target_modules",
                            "task_type"})
      all[key] = LoraOption::harmless;
    for (const char* key : {"alpha_pattern", "fan_in_fan_out", "init_lora_weights", "lora_alpha",
                            "lora_bias", "modules_to_save", "peft_type", "target_parameters",
                            "trainable_token_indices", "use_dora", "use_rslora"})
      all[key] = LoraOption::used;
    for (const char* key : {"alora_invocation_tokens", "arrow_config", "kasa_config",
                            "layer_replication", "use_bdlora", "use_qalora"})
      all[key] = LoraOption::unmergeable;
    return all;
  }();
  return options;
}

bool changes_the_base(const Json& initialization) {
  constexpr std::array kHarmless = {"gaussian", "eva", "orthogonal", "mica", "nora"};
  return initialization.is_string() &&
         std::ranges::count(kHarmless, lower_case(initialization.get<std::string>())) == 0;
}

}  // namespace regraft
