#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

namespace regraft {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
// PEFT reads an adapter from one file with this stem, and never from shards.
inline constexpr const char* kAdapterStem = "adapter_model";

// The base model's module that an adapter's tensor belongs to. Empty for any other name.
inline std::optional<std::string_view> adapted_module(std::string_view name) {
  constexpr std::string_view kPrefix = "base_model.model.";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  name.remove_prefix(kPrefix.size());
  return name.substr(0, std::min(name.find(".lora_"), name.rfind('.')));
}

}  // namespace regraft
