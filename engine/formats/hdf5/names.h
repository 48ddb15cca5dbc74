#pragma once

#include "engine/core/json.h"
#include "engine/formats/hdf5/listing.h"

namespace regraft::hdf5 {

// What a version of Keras makes of a file. Datasets that it does not mention keep their paths.
struct Naming {
  struct Variable {
    std::string path;
    std::string name;
  };

  std::vector<Variable> variables;
  bool has_order = false;
  std::vector<std::string> optimizers;  // The paths of their groups.
};

// These are empty for a file of another kind.
std::optional<Naming> keras2_names(const Listing& listing, const Location& path);
// `config` is a .keras file's config.json, or null.
std::optional<Naming> keras3_names(const Listing& listing, const Json& config);

// Names the numbered variables of a built-in layer, given its class in snake case and its options,
// which may be null. Empty unless exactly one set of names fits.
std::vector<std::string> keras3_variable_names(std::string_view layer_class, const Json& options,
                                               std::span<const TensorInfo> variables);

}  // namespace regraft::hdf5
