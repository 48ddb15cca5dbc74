#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "engine/conventions/diffusers.h"
#include "engine/conventions/peft.h"
#include "engine/conventions/transformers.h"
#include "engine/conventions/weight_files.h"
#include "engine/core/errors.h"
#include "engine/formats/huggingface/huggingface.h"
#include "engine/formats/safetensors/safetensors.h"
#include "engine/formats/torch/torch.h"
#include "engine/formats/writing.h"
#include "engine/storage/storage.h"

namespace regraft {
namespace {

WeightFileNames output_file_names(const Checkpoint& output, const WriteOptions& options) {
  const auto detail = output.format_details.find(kWeightsFileDetail);
  const bool is_adapter = output.side_file(kAdapterConfigFile) != nullptr;
  if (detail == output.format_details.end()) {
    // PEFT looks under no other name.
    return is_adapter && !output.side_file(kConfigFile) ? WeightFileNames{kAdapterStem}
                                                        : WeightFileNames{};
  }
  const WeightFileNames names = WeightFileNames::parse(detail->second).value_or(WeightFileNames{});
  // An adapter that was merged into its model, say, has lost the config that went with its name.
  if (names.stem == kAdapterStem && !is_adapter && output.side_file(kConfigFile)) return {};
  return options.format_named ? names.as_safetensors() : names;
}

// Loaders tie weights from the model's code, and expect the embedding rather than the head.
void keep_one_name_of_each_tie(std::vector<Weight>& weights) {
  std::unordered_map<TensorId, std::string> kept;
  for (const bool heads : {false, true}) {
    for (const Weight& weight : weights) {
      if (is_output_head(weight.name) == heads) kept.emplace(*weight.tensor, weight.name);
    }
  }
  std::erase_if(weights, [&](const Weight& weight) { return kept[*weight.tensor] != weight.name; });
}

// The shards of the index that is there now. A damaged one names none.
std::set<std::string> old_shards(const Location& index) {
  std::set<std::string> shards;
  try {
    for (const auto& [name, file] : read_weight_map(index)) {
      const bool is_weights = file.ends_with(".safetensors") || file.ends_with(".bin");
      if (is_weights && file.find('/') == std::string::npos) shards.insert(file);
    }
  } catch (const BadInput&) {
    return {};
  }
  return shards;
}

void account_for_old_files(const WeightFileNames& names, const std::string& entry, bool is_in_place,
                           OutputLayout& layout) {
  const WeightFileNames safe = names.as_safetensors();
  for (const std::string& preferred : {safe.single(), safe.index(), names.single()}) {
    if (preferred == entry) break;
    if (!(layout.folder / preferred).exists()) continue;
    // In place, it is the source's own file, which has outgrown a shard.
    if (is_in_place && preferred == names.single()) {
      layout.obsolete.push_back(preferred);
    } else {
      throw BadInput(fmt::format("{} would be loaded instead of the new {}",
                                 (layout.folder / preferred).string(), entry),
                     "move it away first, or write to another folder");
    }
  }
  if (!(layout.folder / names.index()).exists()) return;
  std::set<std::string> obsolete = old_shards(layout.folder / names.index());
  obsolete.insert(names.index());
  for (const FileLayout& file : layout.files) obsolete.erase(file.name);
  layout.obsolete.insert(layout.obsolete.end(), obsolete.begin(), obsolete.end());
}

// A config that names the weights file must name the one that is written.
void point_config_at(const Checkpoint& output, const std::string& entry, OutputLayout& layout) {
  const SideFile* file = output.side_file(kConfigFile);
  if (!file) return;
  if (!file->content && file->path &&
      read_text_file(*file->path)->text.find(kWeightsConfigKey) == std::string::npos) {
    return;
  }
  std::optional<Json> config = read_config(output, kConfigFile);
  if (!config || !config->contains(kWeightsConfigKey) || (*config)[kWeightsConfigKey] == entry)
    return;
  (*config)[kWeightsConfigKey] = entry;
  layout.files.push_back(file_with_content(kConfigFile, dump_json(*config, 2) + "\n"));
}

using Shards = std::vector<std::vector<Weight>>;

// A tensor counts once, and its later names go where its first went.
Shards share_out(const Checkpoint& output, std::vector<Weight> weights, int64_t shard_size_bytes) {
  std::vector<int64_t> sizes_bytes;
  std::unordered_map<TensorId, size_t> first_places;
  for (const Weight& weight : weights) {
    const bool is_first =
        weight.tensor && first_places.emplace(*weight.tensor, sizes_bytes.size()).second;
    sizes_bytes.push_back(is_first ? output.tensors[*weight.tensor].size_bytes() : 0);
  }
  const std::vector<size_t> ends = shard_ends(sizes_bytes, shard_size_bytes);
  Shards shards(ends.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    const size_t place = weights[i].tensor ? first_places[*weights[i].tensor] : i;
    shards[std::ranges::upper_bound(ends, place) - ends.begin()].push_back(std::move(weights[i]));
  }
  return shards;
}

std::string shard_name(const WeightFileNames& names, size_t index, size_t count) {
  return count == 1 ? names.single() : names.shard(index + 1, count);
}

void add_pickled_shards(const Checkpoint& output, const WeightFileNames& names,
                        const Shards& shards, OutputLayout& layout) {
  layout.checksum_kind = ChecksumKind::crc32;
  leave_out_metadata(output, layout);
  Tree tree = output.tree;
  for (size_t i = 0; i < shards.size(); ++i) {
    Items items;
    for (const Weight& weight : shards[i]) items.emplace_back(tree.add(weight.name), weight.value);
    const ValueId root = shards.size() == 1 ? *find_entry(output, *output.weights_entry)
                                            : tree.add(value::Dict{std::move(items)});
    layout.files.push_back(lay_out_torch_file(shard_name(names, i, shards.size()), tree, root,
                                              output.tensors, output.stamp));
  }
}

std::string index_text(const Checkpoint& output, const Shards& shards, const OutputLayout& layout) {
  int64_t total_bytes = 0;
  int64_t total_elements = 0;
  Json::object_t weight_map;
  for (size_t i = 0; i < shards.size(); ++i) {
    for (const Placement& placement : layout.files[i].placements) {
      total_bytes = add_output_bytes(total_bytes, output.tensors[placement.tensor].size_bytes());
      total_elements += element_count(output.tensors[placement.tensor].shape);
    }
    for (const Weight& weight : shards[i])
      weight_map.emplace_back(weight.name, layout.files[i].name);
  }
  const auto old = output.format_details.find(kIndexMetadataDetail);
  Json metadata =
      old == output.format_details.end() ? Json::object() : parse_json(old->second, "the index");
  // Its count of parameters leaves buffers out, so it changes by as much as all elements do.
  if (metadata.value("total_parameters", Json()).is_number_integer()) {
    metadata["total_parameters"] = metadata["total_parameters"].get<int64_t>() + total_elements -
                                   std::stoll(output.format_details.at(kElementCountDetail));
  }
  metadata["total_size"] = total_bytes;
  return dump_json({{"metadata", metadata}, {"weight_map", weight_map}}, 2) + "\n";
}

}  // namespace

OutputLayout lay_out_huggingface(const Checkpoint& output, const WriteOptions& options) {
  const WeightFileNames names = output_file_names(output, options);
  OutputLayout layout = layout_inside(options);
  std::vector<Weight> weights = flat_weights(output, layout);
  Metadata metadata;
  if (!names.pickled) {
    leave_out_other_values(weights, layout);
    if (!options.stores_tied_names) keep_one_name_of_each_tie(weights);
    metadata = safetensors_metadata(output, weights);
  }
  // PEFT loads no shards, and diffusers does not look for pickled ones unasked.
  const bool is_one_file =
      names.stem == kAdapterStem || (names.pickled && names.stem == kDiffusersStem);
  const Shards shards =
      share_out(output, std::move(weights), is_one_file ? INT64_MAX : options.shard_size_bytes);
  if (!names.pickled || shards.size() > 1) leave_out_module_versions(output, layout);
  if (names.pickled) {
    add_pickled_shards(output, names, shards, layout);
  } else {
    for (size_t i = 0; i < shards.size(); ++i) {
      layout.files.push_back(lay_out_safetensors_file(shard_name(names, i, shards.size()), output,
                                                      shards[i], metadata, options));
    }
  }
  if (shards.size() > 1) {
    layout.files.push_back(file_with_content(names.index(), index_text(output, shards, layout)));
  }
  layout.files.back().entry_point = true;
  const std::string entry = layout.files.back().name;
  if (options.path) account_for_old_files(names, entry, options.is_in_place, layout);
  point_config_at(output, entry, layout);
  return layout;
}

}  // namespace regraft
