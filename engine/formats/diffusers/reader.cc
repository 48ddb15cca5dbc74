#include <algorithm>

#include "engine/conventions/diffusers.h"
#include "engine/conventions/weight_files.h"
#include "engine/formats/diffusers/diffusers.h"
#include "engine/formats/folder.h"
#include "engine/formats/huggingface/huggingface.h"
#include "engine/formats/reading.h"

namespace regraft {
namespace {

std::vector<std::string> components_with_weights(const Location& folder) {
  const Location index = folder / kPipelineIndexFile;
  if (!index.is_file()) return {};
  std::vector<std::string> names =
      listed_components(parse_json(read_text_file(index)->text, index.string()));
  std::erase_if(names, [&](const std::string& name) {
    return !(folder / name).is_folder() || !is_huggingface({folder / name, true});
  });
  return names;
}

void add_component(StoredCheckpoint& whole, const std::string& name, StoredCheckpoint part) {
  Checkpoint& pipeline = whole.checkpoint;
  Checkpoint& own = part.checkpoint;
  pipeline.has_data &= own.has_data;
  pipeline.has_order &= own.has_order;
  // Where the shards of one component disagree, so does the pipeline.
  for (const Stamp& other : own.other_stamps) {
    if (!other.empty())
      pipeline.other_stamps.insert(pipeline.other_stamps.end(), {own.stamp, other});
  }
  for (const std::string& file : own.left_out) pipeline.left_out.push_back(name + "/" + file);
  own.format_details.emplace(kWeightsFileDetail, WeightFileNames{}.single());
  // It is written anyway, and under a component's name it would count as a loss to other formats.
  if (own.metadata["format"].empty() || own.metadata["format"] == "pt")
    own.metadata.erase("format");
  put_component_files(pipeline, name, own);

  const ValueId root = absorb(whole, std::move(part));
  const std::vector<Weight> weights = items_as_weights(pipeline, root).value();
  for (const Weight& weight : weights) {
    const ValueId key = pipeline.tree.add(name + "/" + weight.name);
    pipeline.tree.items(pipeline.root)->emplace_back(key, weight.value);
  }
}

}  // namespace

bool is_pipeline(const Probe& probe) {
  return probe.is_folder && !components_with_weights(probe.path).empty();
}

StoredCheckpoint read_pipeline(const Probe& probe) {
  const std::vector<std::string> components = components_with_weights(probe.path);
  StoredCheckpoint stored = flat_checkpoint(probe.path, kPipelineFormat);
  collect_side_files(stored.checkpoint, probe.path, [&](const std::string& name) {
    return std::ranges::count(components, component_of(name)) > 0;
  });
  std::vector<std::pair<std::string, Stamp>> stamps;
  for (const std::string& name : components) {
    StoredCheckpoint part = read_huggingface({probe.path / name, true});
    stamps.emplace_back(name, part.checkpoint.stamp);
    add_component(stored, name, std::move(part));
  }
  join_stamps(stored.checkpoint, stamps);
  if (!stored.checkpoint.has_data) stored.chunks.clear();
  return stored;
}

}  // namespace regraft
