#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "engine/checkpoint/weights.h"
#include "engine/conventions/peft.h"
#include "engine/conventions/transformers.h"
#include "engine/conventions/weight_files.h"
#include "engine/core/errors.h"
#include "engine/core/json.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"
#include "engine/formats/folder.h"
#include "engine/formats/huggingface/huggingface.h"
#include "engine/formats/probe.h"
#include "engine/formats/reading.h"
#include "engine/formats/safetensors/safetensors.h"
#include "engine/formats/torch/torch.h"

namespace regraft {
namespace {

std::optional<std::string> configured_weights_file(const Location& folder) {
  const Location path = folder / kConfigFile;
  if (!path.is_file()) return std::nullopt;
  const auto file = read_text_file(path);
  if (file->text.find(kWeightsConfigKey) == std::string::npos) return std::nullopt;
  const Json config = parse_json(file->text, path.string());
  const auto name = config.find(kWeightsConfigKey);
  if (name == config.end() || !name->is_string()) return std::nullopt;
  return name->get<std::string>();
}

// The files that a loader could start from, the preferred first.
std::vector<std::string> entry_files(const Location& folder) {
  if (auto configured = configured_weights_file(folder)) return {std::move(*configured)};
  std::vector<std::string> names = folder.list_names();
  std::erase_if(names, [](const std::string& name) {
    const auto parsed = WeightFileNames::parse(name);
    return !parsed || !parsed->is_standard();
  });
  std::ranges::stable_sort(names, {}, [](const std::string& name) {
    const WeightFileNames parsed = *WeightFileNames::parse(name);
    return std::tuple(!parsed.variant.empty(), parsed.stem == kAdapterStem, parsed.pickled,
                      is_index_name(name));
  });
  return names;
}

std::string chosen_entry_file(const Location& folder) {
  const std::vector<std::string> names = entry_files(folder);
  const auto variant = [](const std::string& name) {
    return WeightFileNames::parse(name).value_or(WeightFileNames{}).variant;
  };
  const std::string first = variant(names.at(0));
  if (!first.empty() && std::ranges::count(names, first, variant) < std::ssize(names)) {
    throw BadInput(fmt::format("{} has several variants of the weights", folder.string()),
                   "name one of them, or set source.find: " + list_text(names));
  }
  return names[0];
}

StoredCheckpoint read_shard(std::shared_ptr<InputFile> file) {
  const Probe probe = probe_file(std::move(file));
  if (is_safetensors(probe)) return read_safetensors(probe);
  if (is_torch_zip(probe)) return read_torch_zip(probe);
  if (is_legacy_torch(probe)) return read_legacy_torch(probe);
  refuse(probe);
}

// As the loaders do, this takes all that a shard holds, listed or not.
void add_shard(StoredCheckpoint& whole, StoredCheckpoint shard, const std::string& file_name,
               const std::map<std::string, std::string>& weight_map,
               std::unordered_set<std::string>& names) {
  Checkpoint& checkpoint = whole.checkpoint;
  const Location path = shard.checkpoint.path;
  checkpoint.has_data &= shard.checkpoint.has_data;
  checkpoint.has_order &= shard.checkpoint.has_order;
  checkpoint.metadata.merge(shard.checkpoint.metadata);
  checkpoint.format_details.merge(shard.checkpoint.format_details);
  if (checkpoint.stamp.empty()) checkpoint.stamp = shard.checkpoint.stamp;
  if (checkpoint.stamp != shard.checkpoint.stamp)
    checkpoint.other_stamps.push_back(shard.checkpoint.stamp);

  const ValueId root = absorb(whole, std::move(shard));
  const auto weights = items_as_weights(checkpoint, root);
  if (!weights || (!weights->empty() && !state_dict_of(checkpoint, root))) {
    throw BadInput(
        fmt::format("{} is no state dict, as a Hugging Face folder's weights are", path.string()),
        "name the file itself as the source");
  }
  Items& items = *checkpoint.tree.items(checkpoint.root);
  for (size_t i = 0; i < weights->size(); ++i) {
    const std::string& name = (*weights)[i].name;
    const auto listed = weight_map.find(name);
    if (listed != weight_map.end() && listed->second != file_name) continue;
    if (!names.insert(name).second) fail_damaged(path, name + " is in another shard too");
    items.push_back((*checkpoint.tree.items(root))[i]);
  }
  // One pickled file keeps its class and its `_metadata`.
  if (weight_map.empty()) checkpoint.root = root;
}

}  // namespace

std::map<std::string, std::string> read_weight_map(const Location& index, Json* metadata) {
  const auto text = read_text_file(index);
  check_row_count(index, text->text, "-of-");
  const Json parsed = parse_json(text->text, index.string());
  const auto weight_map = parsed.find("weight_map");
  if (weight_map == parsed.end() || !weight_map->is_object()) {
    fail_damaged(index, "it has no weight_map");
  }
  if (std::ssize(*weight_map) > kMaxTensors) fail_past_limit(index, kMaxTensors, "tensors");
  if (metadata) *metadata = parsed.value("metadata", Json());
  std::map<std::string, std::string> files;
  for (const auto& [name, file] : weight_map->items()) {
    if (!file.is_string()) fail_damaged(index, "it gives no file for " + name);
    files.emplace(name, file.get<std::string>());
  }
  return files;
}

bool is_huggingface(const Probe& probe) {
  if (probe.is_folder) return !entry_files(probe.path).empty();
  return probe.file && is_index_name(probe.path.filename());
}

StoredCheckpoint read_huggingface(const Probe& probe) {
  // Not resolved: in the hub's cache, files are links into a folder of blobs.
  const Location folder = probe.is_folder ? probe.path : probe.path.parent_path();
  const std::string entry = probe.is_folder ? chosen_entry_file(folder) : probe.path.filename();
  StoredCheckpoint stored = flat_checkpoint(probe.path, "huggingface");

  Location listing = folder / kConfigFile;
  std::map<std::string, std::string> weight_map;
  Json metadata;
  std::set<std::string> files{entry};
  if (entry.ends_with(".json")) {
    const Probe index = probe_file(open_named_file(listing, entry));
    if (index.head.empty() || is_refused_kind(index)) refuse(index);
    listing = index.path;
    weight_map = read_weight_map(listing, &metadata);
    files.clear();
    for (const auto& [name, file] : weight_map) files.insert(file);
  }
  std::unordered_set<std::string> names;
  const std::vector<std::string> in_order(files.begin(), files.end());
  std::vector<StoredCheckpoint> shards(files.size());
  if (folder.is_remote()) folder.list();  // One request then tells of all the shards.
  for_each_index(files.size(), folder.is_remote(),
                 [&](size_t i) { shards[i] = read_shard(open_named_file(listing, in_order[i])); });
  for (size_t i = 0; i < shards.size(); ++i)
    add_shard(stored, std::move(shards[i]), in_order[i], weight_map, names);
  for (const auto& [name, file] : weight_map) {
    if (!names.contains(name)) {
      fail_damaged(listing, fmt::format("it lists {} in {}, which lacks it", name, file));
    }
  }

  Checkpoint& checkpoint = stored.checkpoint;
  if (!checkpoint.has_data) stored.chunks.clear();
  if (metadata.is_object()) {
    int64_t elements = 0;
    for (const TensorInfo& tensor : checkpoint.tensors) elements += element_count(tensor.shape);
    checkpoint.format_details[kIndexMetadataDetail] = dump_json(metadata);
    checkpoint.format_details[kElementCountDetail] = std::to_string(elements);
  }
  const std::string single = WeightFileNames::parse(entry).value_or(WeightFileNames{}).single();
  if (single != WeightFileNames{}.single()) checkpoint.format_details[kWeightsFileDetail] = single;
  collect_side_files(checkpoint, folder, [&](const std::string& name) {
    return name == entry || files.contains(name);
  });
  return stored;
}

}  // namespace regraft
