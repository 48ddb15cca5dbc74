#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/core/diagnostic.h"

namespace regraft {

struct Weight {
  std::string name;
  ValueId value = 0;
  std::optional<TensorId> tensor{};  // Empty for `_extra_state` and the like.
  bool buffer = false;
};

struct Weights {
  std::string entry;  // "/" for the top level, else keys and list indices joined by "/".
  ValueId node = 0;   // The map, the module or the bare tensor.
  std::vector<Weight> items;
};

// The first of `choices` that is present or, with none given, the one module or map of tensors
// nearest the top. Gives an `ambiguous-weights` error where several or none fit. Throws BadInput
// for weights that cannot be read, such as sparse or quantized ones.
std::optional<Weights> find_weights(const Checkpoint& checkpoint,
                                    std::span<const std::string> choices, Diagnostics& diagnostics);

// For weights that were chosen for want of another map of tensors: the other top-level entries
// that may be parts of the same model. Empty if the weights' own key says what they are.
std::vector<std::string> rival_entries(const Checkpoint& checkpoint, const Weights& weights);

// The named tensors of a map of tensors or of a whole module. Empty for any other node.
std::optional<std::vector<Weight>> state_dict_of(const Checkpoint& checkpoint, ValueId node);

// The node at "ema/model", "optimizer_states/0" or "/". A key that holds a "/" is found too.
std::optional<ValueId> find_entry(const Checkpoint& checkpoint, std::string_view entry);

// The top-level entry in which training has saved a stamp. It is never a weight.
std::optional<ValueId> stamp_entry(const Checkpoint& checkpoint);

inline bool is_extra_state(std::string_view name) {
  return name == "_extra_state" || name.ends_with("._extra_state");
}

// Whether a node is a whole torch.nn.Module.
bool is_module(const Tree& tree, ValueId node);

// Every item of a map, tensor or not. Empty if the node is no map, or a key is no string.
std::optional<std::vector<Weight>> items_as_weights(const Checkpoint& checkpoint, ValueId node);

// "sparse", "quantized" and the like, for a tensor that is carried but whose values we cannot read.
std::optional<std::string_view> unreadable_kind(const Tree& tree, const Weight& weight);

}  // namespace regraft
