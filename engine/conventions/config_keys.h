#pragma once

#include <optional>
#include <string>

#include "engine/core/json.h"

namespace regraft {

// What the keys of transformers', diffusers' and PEFT's configs mean, as far as their names tell. A
// number or a length that is equal to a size by chance is then not taken for that size.
enum class KeyMeaning : uint8_t {
  other,         // It may be any size.
  unrelated,     // Token ids, seeds and the like.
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
// "vision", "decoder" and the like, if a key or a tensor's name says that it is of such a part.
std::string tower_of(const std::string& name);

}  // namespace regraft
