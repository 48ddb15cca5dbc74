#pragma once

namespace regraft {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
// PEFT reads an adapter from one file with this stem, and never from shards.
inline constexpr const char* kAdapterStem = "adapter_model";

}  // namespace regraft
