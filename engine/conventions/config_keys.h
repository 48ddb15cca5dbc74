#pragma once

#include <optional>
#include <string>

#include "engine/core/json.h"

namespace regraft {

// What the keys of transformers', diffusers' and PEFT's configs mean, as far as their names tell. A
// number or a length that is equal to a size by chance is then not taken for that size.
enum class KeyMeaning : uint8_t {
  other,      // It may be any size.
  unrelated,  // Seeds, learning rates and the like.
  token_id,
  layer_index,  // Which layers are special, or how often one is.
  top_experts,
  module_names,  // target_modules, ignore
  layer_count,
  expert_count,
  head_count,
  model_width,  // Most tensors have an axis of this size.
};
KeyMeaning key_meaning(const std::string& key);

// False if the key is known to give the size of other tensors only. `is_size_in_use` says whether
// other tensors still have an axis of that size.
bool may_give_size_of(const std::string& key, const std::string& tensor, bool is_size_in_use);
// The rows that this many heads take up in a projection. `config` is the table with the key.
std::optional<int64_t> size_of_heads(const Json& config, int64_t heads);
// The size of the hidden states, if the table gives it.
std::optional<int64_t> model_width(const Json& config);
// Whether a list under this key may have an item for each layer, or for each row of a tensor.
bool may_be_list_by_index(const std::string& key);
// Whether a layer_index key makes every layer alike with this value, or has no effect.
bool picks_no_layer(const std::string& key, const Json& value);
// How well the path of a key fits the name of a list of modules: "vision_config/depth" fits
// "visual.blocks" better than "text_model.layers".
int tower_affinity(const std::string& path, const std::string& list);
// Whether a key says how a config was saved or is run, and not what the model computes.
bool is_bookkeeping(const std::string& key);

}  // namespace regraft
