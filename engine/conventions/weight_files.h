#pragma once

#include <optional>
#include <string>
#include <string_view>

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
// Whether a file has a name that loaders and exporters give to a model's own weights.
bool is_copy_of_weights(std::string_view file_name);
// Whether it has such a name, or one that is used for other models' weights.
bool may_hold_weights(std::string_view file_name);

}  // namespace regraft
