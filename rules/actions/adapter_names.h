#pragma once

#include "engine/conventions/peft.h"
#include "rules/actions/loaded_model.h"

namespace regraft {

// Which module of the base each tensor of an adapter is for.
struct AdapterNames {
  LoadedModel base;
  std::string network{};  // Of those in the file, the one that the base is.
  // The first part of a name that only the adapter has, or only the base: one was saved with its
  // head.
  std::string own_prefix{};
  std::string base_prefix{};
  std::vector<std::string> paths{};  // For each tensor, in the base's names.
};

// Tries each way in which the two may name a module, and takes the one that fits the most tensors.
AdapterNames match_names(Graph& graph, const Json& config, const std::vector<Item>& base,
                         const std::vector<Item>& tensors, const std::vector<LoraName>& names);

}  // namespace regraft
