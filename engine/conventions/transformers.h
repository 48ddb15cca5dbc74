#pragma once

#include "engine/checkpoint/checkpoint.h"
#include "engine/core/json.h"

namespace regraft {

inline constexpr const char* kConfigFile = "config.json";
// The key of the config that names a weights file other than the standard ones.
inline constexpr const char* kWeightsConfigKey = "transformers_weights";
// Where Trainer keeps its optimizer.
inline constexpr const char* kOptimizerFile = "optimizer.pt";

// A JSON or YAML side file. Empty if there is none of that name. Throws BadInput.
std::optional<Json> read_config(const Checkpoint& checkpoint, std::string_view name);

// from_pretrained casts to the config's dtype, which would undo a recipe's cast. Returns whether
// the config changed.
bool update_dtypes(Json& config, DType dtype);

// Of tied names, from_pretrained expects the embedding in the file, and not the head.
inline bool is_output_head(std::string_view name) { return name.ends_with("head.weight"); }

}  // namespace regraft
