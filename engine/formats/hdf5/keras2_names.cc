#include <fmt/format.h>

#include "engine/core/text.h"
#include "engine/formats/hdf5/names.h"

namespace regraft::hdf5 {
namespace {

const std::vector<std::string>* names_listed(const Listing& listing, const std::string& group,
                                             const char* attribute) {
  const auto found = listing.groups.find(group);
  if (found == listing.groups.end() || !found->second.contains(attribute)) return nullptr;
  return &found->second.at(attribute);
}

}  // namespace

std::optional<Naming> keras2_names(const Listing& listing, const Location& path) {
  const std::string top = names_listed(listing, "", "layer_names") ? "" : "model_weights";
  const std::vector<std::string>* layers = names_listed(listing, top, "layer_names");
  if (!layers) return std::nullopt;

  Naming naming{.has_order = true, .optimizers = {"optimizer_weights"}};
  const auto add_layer = [&](const std::string& layer, bool is_model) {
    const std::string group = path_in(top, layer);
    const std::vector<std::string>* weights = names_listed(listing, group, "weight_names");
    if (!weights && is_model) return;
    if (!weights) fail_damaged_hdf5(path, fmt::format("groups lack the Keras layer {}", layer));
    for (std::string name : *weights) {
      const std::string dataset = path_in(group, name);
      if (!listing.datasets.contains(dataset))
        fail_damaged_hdf5(path, fmt::format("datasets lack the Keras variable {}", dataset));
      if (name.ends_with(":0")) name.resize(name.size() - 2);
      // A layer's name may itself have slashes, as DenseNet's conv1/bn has.
      const bool has_layer = ("/" + name + "/").find("/" + layer + "/") != std::string::npos;
      naming.variables.push_back({dataset, has_layer || is_model ? name : path_in(layer, name)});
    }
  };
  for (const std::string& layer : *layers) add_layer(layer, false);
  add_layer("top_level_model_weights", true);
  return naming;
}

}  // namespace regraft::hdf5
