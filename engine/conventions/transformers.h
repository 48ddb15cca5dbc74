#pragma once

#include "engine/checkpoint/checkpoint.h"
#include "engine/core/json.h"

namespace regraft {

inline constexpr const char* kConfigFile = "config.json";
// The key of the config that names a weights file other than the standard ones.
inline constexpr const char* kWeightsConfigKey = "transformers_weights";
// Where Trainer keeps its optimizer.
inline constexpr const char* kOptimizerFile = "optimizer.pt";

inline constexpr const char* kTrainerStateFile = "trainer_state.json";
inline constexpr const char* kTieConfigKey = "tie_word_embeddings";

// Accelerate's is optimizer.bin.
inline bool is_optimizer_file(std::string_view name) {
  return name == kOptimizerFile || name == "optimizer.bin";
}
// 0 for a parameter that Trainer decays, and 1 for any other. It knows nn.LayerNorm by its class,
// for which `has_layer_norms` takes every weight that is a vector.
size_t trainer_group(std::string_view name, const Shape& shape, bool has_layer_norms);

// A JSON or YAML side file. Empty if there is none of that name. Throws BadInput.
std::optional<Json> read_config(const Checkpoint& checkpoint, std::string_view name);

// from_pretrained casts to the config's dtype, which would undo a recipe's cast. Returns whether
// the config changed.
bool update_dtypes(Json& config, DType dtype);

inline constexpr const char* kLmHeadName = "lm_head.weight";
inline bool is_token_embedding(std::string_view name) {
  return name.find("embed") != std::string_view::npos || name.ends_with("wte.weight") ||
         name.ends_with("shared.weight");
}

// Of tied names, from_pretrained expects the embedding in the file, and not the head.
inline bool is_output_head(std::string_view name) { return name.ends_with("head.weight"); }

}  // namespace regraft
