#pragma once

#include <map>

#include "engine/checkpoint/tree.h"

namespace regraft {

// Whether DDP, torch.compile, activation checkpointing or FSDP adds this segment to names.
bool is_wrapper(std::string_view segment);
// The name without such segments.
std::string unwrapped(std::string_view name);

// "a.b" for "a.b.weight", and "" for "weight".
inline std::string_view module_of(std::string_view name) {
  const size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

// A state dict does not mark its buffers, but PyTorch's own floating ones are known by name.
inline bool is_buffer_name(std::string_view name) {
  return name.ends_with("running_mean") || name.ends_with("running_var");
}

// In the format_details of a description or a TorchScript archive: its weights stand for a whole
// pickled module.
inline constexpr const char* kWholeModuleDetail = "whole-module";

// By the module's path. A module's loader upgrades weights that have an older version.
using ModuleVersions = std::map<std::string, int64_t, std::less<>>;

// A state dict's `_metadata`: a map from each module's path to a map such as {version: 2}.
std::optional<ValueId> module_metadata(const Tree& tree, ValueId state_dict);
// A state dict with the same items, of a class that can hold `_metadata`.
ValueId with_module_metadata(Tree& tree, ValueId state_dict, Items metadata);
ModuleVersions module_versions(const Tree& tree, ValueId state_dict);
// Loading gives the same without the others: 1, a batch norm's, and those of modules with no
// tensors.
ModuleVersions versions_that_matter(const Tree& tree, ValueId state_dict);

}  // namespace regraft
