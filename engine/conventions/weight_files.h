#pragma once

#include <array>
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
// It lists the subfolders of a sentence-transformers model.
inline constexpr const char* kSentenceModulesFile = "modules.json";

// Programs give these endings to all kinds of files, and not only to checkpoints.
inline bool has_general_ending(std::string_view name) {
  return name.ends_with(".bin") || name.ends_with(".pkl") || name.ends_with(".tar");
}
// The keys of safetensors metadata in which kohya's scripts and ModelSpec hash the file's own
// weights.
inline constexpr std::array kWeightHashKeys = {"sshs_model_hash", "sshs_legacy_hash",
                                               "modelspec.hash_sha256"};

// Whether a file has a name that loaders and exporters give to a model's own weights.
bool is_copy_of_weights(std::string_view file_name);
// Whether it has such a name, or one that is used for other models' weights.
bool may_hold_weights(std::string_view file_name);

}  // namespace regraft
