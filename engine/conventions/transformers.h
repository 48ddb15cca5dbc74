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
inline constexpr const char* kGenerationConfigFile = "generation_config.json";
inline constexpr const char* kPreprocessorConfigFile = "preprocessor_config.json";
inline constexpr const char* kTieConfigKey = "tie_word_embeddings";

// Accelerate's is optimizer.bin.
inline bool is_optimizer_file(std::string_view name) {
  return name == kOptimizerFile || name == "optimizer.bin";
}
// The files in which Trainer and Accelerate keep a run's state, and not the model's.
bool is_training_file(std::string_view name);
// Accelerate saves each model after the first as model_1.safetensors, pytorch_model_1.bin and so
// on.
bool is_further_model_file(std::string_view name);
bool is_tokenizer_file(std::string_view name);
// 0 for a parameter that Trainer decays, and 1 for any other. It knows nn.LayerNorm by its class,
// for which `has_layer_norms` takes every weight that is a vector.
size_t trainer_group(std::string_view name, const Shape& shape, bool has_layer_norms);

// A JSON or YAML side file. Empty if there is none of that name. Throws BadInput.
std::optional<Json> read_config(const Checkpoint& checkpoint, std::string_view name);

// The dtype in which the model is loaded, if the config names one.
std::optional<DType> config_dtype(const Json& config);
// from_pretrained casts to the config's dtype, which would undo a recipe's cast. Returns whether
// the config changed.
bool update_dtypes(Json& config, DType dtype);

inline constexpr const char* kLmHeadName = "lm_head.weight";
bool is_token_embedding(std::string_view name);
// By its name, the weight of any nn.Embedding.
bool is_embedding_table(std::string_view name);
// False for what loaders take only plain: embeddings, routers, T5's `wo`, a head that they rename.
bool may_be_quantized(std::string_view name);
// Such a weight is that of an nn.Linear, which has the same name once it is loaded.
bool is_llama_layer(std::string_view name);
// GPT-2 and its kin have these in the place of nn.Linear.
bool has_conv1d_layers(const Json& config);
// Whether a weight of a model of transformers has its inputs before its outputs, as PEFT sees it:
// that of a Conv1D, or gpt-oss's stacked experts.
bool has_inputs_first(const Json& config, std::string_view name, bool is_stacked);
// The places in a config and its text model's that have this key.
std::vector<std::string> places_of_key(const Json& config, const std::string& key);

// Of tied names, from_pretrained expects the embedding in the file, and not the head.
inline bool is_output_head(std::string_view name) { return name.ends_with("head.weight"); }

}  // namespace regraft
