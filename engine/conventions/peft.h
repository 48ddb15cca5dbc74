#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "engine/core/json.h"

namespace regraft {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
// PEFT reads an adapter from one file with this stem, and never from shards.
inline constexpr const char* kAdapterStem = "adapter_model";
inline constexpr std::string_view kPeftPrefix = "base_model.model.";

// The base model's module that an adapter's tensor belongs to. Empty for any other name.
inline std::optional<std::string_view> adapted_module(std::string_view name) {
  if (!name.starts_with(kPeftPrefix)) return std::nullopt;
  name.remove_prefix(kPeftPrefix.size());
  return name.substr(0, std::min(name.find(".lora_"), name.rfind('.')));
}

enum class LoraPart : uint8_t {
  whole,  // It takes the place of a tensor of the base.
  spare,  // A further name of a saved module's tensor, or the tensor that it replaced.
  tokens,
  a,
  b,
  bias,
  magnitude,
  alpha,
};

// The name of a tensor in an adapter of PEFT, diffusers or kohya.
struct LoraName {
  std::string network{};  // "unet", if the file may hold adapters for several.
  std::string path{};     // Of the module, or of a whole or spare tensor.
  LoraPart part = LoraPart::whole;
  bool is_embedding = false;
  bool has_underscores = false;  // In the place of dots, as kohya writes it.
  int wrappers = 0;              // How many adapters of other parameters lie around this one.
};
LoraName parse_lora_name(const std::string& name);

// The settings that diffusers keeps in a file, with the network before each key. Empty if none.
std::optional<Json> lora_metadata(const std::map<std::string, std::string>& metadata,
                                  const std::string& path);

enum class LoraOption : uint8_t {
  harmless,     // It only says where the adapter came from, or how it was trained.
  used,         // It bears on what the adapter computes, or on where it is put.
  unmergeable,  // If it is set, the adapted layer is no longer one product with a weight.
};
// Every key of adapter_config.json that is understood.
const std::map<std::string, LoraOption>& lora_options();
// For `init_lora_weights`. With these, PEFT changes the base model each time that it loads.
bool changes_the_base(const Json& initialization);

}  // namespace regraft
