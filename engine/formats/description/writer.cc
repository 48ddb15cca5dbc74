#include <algorithm>
#include <unordered_set>

#include "engine/checkpoint/objects.h"
#include "engine/checkpoint/plain_data.h"
#include "engine/checkpoint/weights.h"
#include "engine/conventions/diffusers.h"
#include "engine/conventions/peft.h"
#include "engine/conventions/pytorch.h"
#include "engine/conventions/transformers.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"
#include "engine/formats/description/description.h"
#include "engine/formats/description/document.h"
#include "engine/formats/description/tensor_table.h"
#include "engine/formats/gguf/gguf.h"
#include "engine/formats/huggingface/huggingface.h"

namespace regraft {
namespace {

// Longer plain data is left out: loss histories and generator states, not class names or configs.
constexpr size_t kLongestList = 100;
constexpr size_t kLongestNameList = 2000;
constexpr size_t kLongestTextBytes = 2000;

class EntriesWriter {
 public:
  EntriesWriter(const Checkpoint& checkpoint, const Weights& weights, const Json& weights_table)
      : checkpoint_(checkpoint),
        tree_(checkpoint.tree),
        weights_(weights),
        weights_table_(weights_table),
        unfolding_(checkpoint.tree) {}

  Json write(ValueId id, bool in_full = false) {
    if (id == weights_.node) return tensors_marker(description::kTheWeights);
    if (!unfolding_.enter(id)) return {{description::kOmitted, "repeated"}};
    const int64_t tensors_before = tensor_markers_;
    Json result = write_value(id, in_full);
    unfolding_.leave();
    return in_full || tensor_markers_ > tensors_before ? result : shortened(std::move(result));
  }

 private:
  Json write_value(ValueId id, bool in_full) {
    if (auto scalar = plain_scalar(tree_, id)) return std::move(*scalar);
    if (const auto* tensor = tree_.get<value::Tensor>(id); tensor && !tensor->bare_storage) {
      ++tensor_markers_;
      return {{description::kTensor, tensor_row(checkpoint_.tensors[tensor->id])}};
    }
    if (const auto weights = state_dict_of(checkpoint_, id)) {
      Json table = tensor_table(checkpoint_, *weights);
      return tensors_marker(table == weights_table_ ? description::kLikeTheWeights
                                                    : std::move(table));
    }
    if (const auto* list = plain_list(tree_, id)) {
      Json items = Json::array();
      for (const ValueId item : *list) items.push_back(write(item, in_full));
      return items;
    }
    const Items* map = plain_map(tree_, id);
    Json::object_t members;
    members.reserve(map ? map->size() + 1 : 1);
    if (!tree_.items(id)) members.emplace_back(description::kObject, type_name(id));
    if (map) {
      std::unordered_set<std::string> names;
      // An optimizer's groups say which parameter is which, so they are needed whole.
      for (const auto& [key, item] : *map) {
        if (const auto name = written_key(key); name && names.insert(*name).second) {
          members.emplace_back(
              *name, write(item, in_full || *name == "param_groups" || *name == kStampKey));
        }
      }
    }
    return members;
  }

  Json tensors_marker(Json table) {
    ++tensor_markers_;
    return {{description::kTensors, std::move(table)}};
  }

  static Json shortened(Json value) {
    size_t size = value.size();
    size_t longest = kLongestNameList;
    if (value.is_string()) {
      size = value.get_ref<const std::string&>().size();
      longest = kLongestTextBytes;
    } else if (value.is_array() && !std::ranges::all_of(value, &Json::is_string)) {
      longest = kLongestList;
    }
    if (size <= longest) return value;
    return {{description::kOmitted,
             counted(static_cast<int64_t>(size), value.is_string() ? "byte" : "item")}};
  }

  std::optional<std::string> written_key(ValueId key) {
    if (!unfolding_.enter(key)) return std::nullopt;
    unfolding_.leave();
    std::optional<std::string> name = tree_.key_text(key);
    if (!name || !is_utf8(*name)) return std::nullopt;
    if (tree_.text(key) && (name->starts_with('$') || description::integer_key(*name))) {
      name->insert(0, description::kKeyEscape);
    }
    return name;
  }

  std::string type_name(ValueId id) const {
    if (tree_.get<value::Global>(id)) return "builtins.type";
    if (tree_.get<value::Sequence>(id)) return "builtins.set";
    if (tree_.get<value::BigInt>(id)) return "builtins.int";
    if (tree_.get<value::Tensor>(id)) return "torch.Storage";
    if (!tree_.get<value::Object>(id)) return "builtins.bytes";
    const std::string name = tree_.class_name(id);
    if (name.ends_with(".multiarray._reconstruct")) return "numpy.ndarray";
    return name.empty() ? "builtins.object" : printable(name);
  }

  const Checkpoint& checkpoint_;
  const Tree& tree_;
  const Weights& weights_;
  const Json& weights_table_;
  Unfolding unfolding_;
  int64_t tensor_markers_ = 0;
};

void describe_folder(const Checkpoint& checkpoint, std::string_view config_name, Json& document) {
  const auto& details = checkpoint.format_details;
  if (details.contains(kWeightsFileDetail))
    document["weights-file"] = details.at(kWeightsFileDetail);
  if (!checkpoint.left_out.empty()) document["left-out"] = checkpoint.left_out;
  if (config_name == kConfigFile && !checkpoint.side_file(config_name) &&
      checkpoint.side_file(kAdapterConfigFile)) {
    config_name = kAdapterConfigFile;
  }
  if (checkpoint.side_file(kGgufMetadataFile)) config_name = kGgufMetadataFile;
  const std::optional<Json> config = read_config(checkpoint, config_name);
  Json configs = Json::object();
  if (checkpoint.format == kPipelineFormat) {
    for (const auto& [key, name] : config_files(checkpoint, kPipelineFormat))
      configs[name] = read_config(checkpoint, name).value();
    for (const auto& [key, text] : details) {
      const std::string component = component_of(key);
      if (key == component + "/" + kWeightsFileDetail) document["weights-files"][component] = text;
    }
  }
  for (const SideFile& file : checkpoint.side_files) {
    if ((!config || file.name != config_name) && !configs.contains(file.name))
      document["files"].push_back(file.name);
  }
  if (!configs.empty()) document["configs"] = std::move(configs);
  if (!config) return;
  if (config_name != kConfigFile && config_name != kGgufMetadataFile)
    document["config-file"] = config_name;
  document["config"] = *config;
  if (details.contains(kGgufTypesDetail))
    document["config-types"] = parse_json(details.at(kGgufTypesDetail), checkpoint.path.string());
}

}  // namespace

std::string describe(const Checkpoint& checkpoint, const Weights& weights, bool as_json,
                     std::string_view config) {
  check_describable(checkpoint, weights.entry);
  // `entries` would be cut off above the weights, and leave them no place.
  if (std::ranges::count(weights.entry, '/') >= kMaxEntryNesting) {
    fail_past_limit(checkpoint.path, kMaxEntryNesting,
                    "levels down to its weights, so it cannot be described");
  }
  Json document = {{"version", 1}};
  // Members move, rather than being copied, only while the object need not grow.
  document.get_ref<Json::object_t&>().reserve(24);
  // What cannot be written becomes a torch file.
  if (checkpoint.format != "description")
    document["format"] = choose_output_format({}, {}, checkpoint).name;
  if (!checkpoint.has_order) document["ordered"] = false;
  if (!checkpoint.weights_stand_alone || weights.entry != "/") document["weights"] = weights.entry;
  const std::optional<ValueId> entry = stamp_entry(checkpoint);
  const Stamp stamp = entry && checkpoint.stamp.empty()
                          ? parse_stamp(*checkpoint.tree.text(*entry), checkpoint.path.string())
                          : checkpoint.stamp;
  if (!stamp.empty()) document["stamp"] = parse_json(stamp_json(stamp), "the stamp")["recipes"];
  for (const auto& [key, text] : checkpoint.metadata) {
    if (key != "format") document["metadata"].push_back(key);
  }
  describe_folder(checkpoint, config, document);
  for (const std::string_view trait : description::kTraits) {
    if (checkpoint.format_details.contains(std::string(trait)) ||
        (trait == kWholeModuleDetail && is_module(checkpoint.tree, weights.node))) {
      document["traits"].push_back(trait);
    }
  }
  for (const auto& [module, version] : versions_that_matter(checkpoint.tree, weights.node)) {
    document["module-versions"][module] = version;
  }
  std::set<std::string> classes = foreign_classes(checkpoint.tree, checkpoint.root);
  for (const value::Global& global : checkpoint.described_classes)
    classes.insert(global.module + "." + global.name);
  for (const std::string& name : classes) document["classes"].push_back(printable(name));
  document["tensors"] = tensor_table(checkpoint, weights.items);
  if (weights.node != checkpoint.root) {
    Json entries = EntriesWriter(checkpoint, weights, document["tensors"]).write(checkpoint.root);
    document["entries"] = std::move(entries);
  }
  return print_document(document, as_json);
}

}  // namespace regraft
