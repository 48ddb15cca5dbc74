#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/checkpoint/weights.h"

namespace regraft {

// Whether a node is a whole torch.nn.Module.
bool is_module(const Tree& tree, ValueId node);

// Every item of a map, tensor or not. Empty if the node is no map, or a key is no string.
std::optional<std::vector<Weight>> items_as_weights(const Checkpoint& checkpoint, ValueId node);

// "sparse", "quantized" and the like, for a tensor that is carried but whose values we cannot read.
std::optional<std::string_view> unreadable_kind(const Tree& tree, const Weight& weight);

}  // namespace regraft
