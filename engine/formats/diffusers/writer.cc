#include <fmt/format.h>

#include "engine/conventions/diffusers.h"
#include "engine/conventions/weight_files.h"
#include "engine/core/errors.h"
#include "engine/formats/diffusers/diffusers.h"
#include "engine/formats/huggingface/huggingface.h"
#include "engine/formats/writing.h"

namespace regraft {
namespace {

// For a component that the source lacks: its class comes from diffusers, or else from transformers.
std::string default_weights_file(const Checkpoint& component, const Json& listing) {
  const bool is_of_diffusers =
      (listing.is_array() && !listing.empty() && listing[0] == "diffusers") ||
      read_config(component, kConfigFile).value_or(Json()).contains("_class_name");
  return (is_of_diffusers ? WeightFileNames{kDiffusersStem} : WeightFileNames{}).single();
}

void add_component_layout(OutputLayout& whole, const std::string& component, OutputLayout own) {
  const std::string prefix = component + "/";
  for (FileLayout& file : own.files)
    whole.files.emplace_back(std::move(file)).name.insert(0, prefix);
  for (const std::string& name : own.obsolete) whole.obsolete.push_back(prefix + name);
  for (const std::string& what : own.not_stored)
    whole.not_stored.push_back(fmt::format("{} of {}", what, component));
  if (own.checksum_kind != ChecksumKind::none) whole.checksum_kind = own.checksum_kind;
}

}  // namespace

OutputLayout lay_out_pipeline(const Checkpoint& output, const WriteOptions& options) {
  const std::optional<Json> index = read_config(output, kPipelineIndexFile);
  if (!index || !index->is_object()) {
    throw BadInput(fmt::format("a diffusers pipeline needs a {}", kPipelineIndexFile),
                   "give a pipeline as the target, or add the file under `output.files`");
  }
  OutputLayout layout = layout_inside(options);
  Tree tree = output.tree;
  std::map<std::string, Items> components;
  for (const Weight& weight : flat_weights(output, layout)) {
    const std::string component = component_of(weight.name);
    if (!stays_inside(component)) {
      throw BadInput(fmt::format("a diffusers pipeline cannot hold {}, whose name starts with no "
                                 "component",
                                 weight.name),
                     "rename it, as in unet/" + weight.name + ", or write another format");
    }
    components[component].emplace_back(tree.add(weight.name.substr(component.size() + 1)),
                                       weight.value);
  }
  for (auto& [name, items] : components) {
    Checkpoint own = component_files(output, name);
    own.tree = tree;
    own.root = own.tree.add(value::Dict{std::move(items)});
    own.tensors = output.tensors;
    own.weights_entry = "/";
    own.stamp = stamp_of_component(output.stamp, own);
    if (!output.format_details.contains(name + "/" + kWeightsFileDetail))
      own.format_details[kWeightsFileDetail] =
          default_weights_file(own, index->value(name, Json()));
    WriteOptions own_options = options;
    if (options.path) own_options.path = layout.folder / name;
    // Unlike transformers, diffusers ties nothing on loading.
    own_options.stores_tied_names |=
        own.format_details[kWeightsFileDetail].starts_with(kDiffusersStem);
    add_component_layout(layout, name, lay_out_huggingface(own, own_options));
  }
  return layout;
}

}  // namespace regraft
