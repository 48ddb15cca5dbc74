#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/storage/file_system.h"

namespace regraft {

// The names of one set of weights: STEM[.VARIANT].safetensors, or .bin, its shards and its index.
struct WeightFileNames {
  std::string stem = "model";
  std::string variant{};
  bool pickled = false;

  // From the name of a single file or of an index.
  static std::optional<WeightFileNames> parse(std::string_view name);

  std::string single() const;
  std::string index() const;
  std::string shard(size_t number, size_t count) const;
  WeightFileNames as_safetensors() const;
  // Whether transformers, diffusers or PEFT looks for it unasked.
  bool is_standard() const;
};

bool is_index_name(std::string_view name);
// An index's file for each tensor. Throws BadInput.
std::map<std::string, std::string> read_weight_map(const Path& index);

// The key of config.json that names a weights file other than the standard ones.
inline constexpr const char* kWeightsConfigKey = "transformers_weights";

}  // namespace regraft
