#include <fmt/format.h>

#include <charconv>
#include <map>

#include "engine/conventions/megatron.h"
#include "engine/conventions/optimizers.h"
#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/formats/bytes.h"
#include "engine/formats/dcp/dcp.h"
#include "engine/formats/dcp/metadata.h"
#include "engine/formats/folder.h"
#include "engine/formats/probe.h"
#include "engine/formats/reading.h"
#include "engine/formats/torch/torch.h"
#include "engine/formats/zip/zip_reader.h"

namespace regraft {
namespace {

class DcpReader {
 public:
  DcpReader(const Location& shown, Location metadata_path)
      : metadata_path_(std::move(metadata_path)) {
    Checkpoint& checkpoint = stored_.checkpoint;
    checkpoint.path = shown;
    checkpoint.format = "dcp";
    checkpoint.has_order = false;  // Pipeline stages save their parts in any order.
    checkpoint.root = checkpoint.tree.add(value::Dict{});
  }

  StoredCheckpoint read() && {
    const Probe probe = probe_path(metadata_path_);
    if (probe.head.empty() || is_refused_kind(probe)) refuse(probe);
    const DcpMetadata metadata = read_dcp_metadata(*probe.file);
    stored_.checkpoint.stamp = metadata.stamp;
    auto& details = stored_.checkpoint.format_details;
    if (!metadata.attributes.empty()) details[kDcpAttributesDetail] = metadata.attributes;
    if (!metadata.is_flattened) details[kDcpUnflattenedDetail] = "";
    std::string& whole_keys = details[kDcpWholeKeysDetail];
    const Tree& tree = stored_.checkpoint.tree;
    for (const DcpItem& item : metadata.items) {
      const ValueId leaf =
          item.tensor ? read_tensor(item) : absorb(stored_, read_piece(item.pieces.at(0)));
      if (tree.items(leaf) || tree.elements(leaf)) whole_keys += item.key + "\n";
      place(item, leaf);
    }
    for (const auto& [edge, child] : children_) {
      if (edge.second == DcpStep("param_groups")) restore_optimizer(edge.first);
    }
    collect_side_files(
        stored_.checkpoint, metadata_path_.parent_path(),
        [&](const std::string& name) { return name == kDcpMetadataName || files_.contains(name); });
    return std::move(stored_);
  }

 private:
  StoredCheckpoint read_piece(const DcpPiece& piece) {
    std::shared_ptr<InputFile>& file = files_[piece.file];
    if (!file) {
      file = open_named_file(metadata_path_, piece.file);
      const Probe probe = probe_file(file);
      if (probe.head.empty() || is_refused_kind(probe)) refuse(probe);
      if (!starts_like_zip(probe.head)) {
        throw BadInput(
            file->path().string() + " holds no torch.save archives, as dcp.save writes by default",
            "load it with dcp.load, and save it with the default serialization_format");
      }
    }
    if (piece.offset_bytes + piece.size_bytes > file->size_bytes()) {
      fail_cut_off(file->path(), "it is shorter than the metadata says");
    }
    StoredCheckpoint part = read_torch_range(file, piece.offset_bytes, piece.size_bytes);
    if (!part.checkpoint.has_data) fail_damaged(file->path(), "it has meta tensors, without data");
    return part;
  }

  ValueId read_tensor(const DcpItem& item) {
    std::vector<Chunk> chunks;
    for (const DcpPiece& piece : item.pieces) {
      StoredCheckpoint part = read_piece(piece);
      const auto* tensor = part.checkpoint.tree.get<value::Tensor>(part.checkpoint.root);
      const TensorInfo* info = tensor ? &part.checkpoint.tensors[tensor->id] : nullptr;
      if (!info || info->dtype != item.tensor->dtype || info->shape != piece.box.size) {
        fail_damaged(part.checkpoint.path,
                     fmt::format("a part of {} is not as the metadata says", item.key));
      }
      Chunk& chunk = chunks.emplace_back(std::move(part.chunks[tensor->id][0]));
      stored_.records.push_back(std::move(part.records[chunk.record]));
      stored_.records.back().name = item.key;
      chunk.record = static_cast<int32_t>(stored_.records.size() - 1);
      chunk.box = piece.box;
    }
    check_tiling(metadata_path_, item.key, item.tensor->shape, chunks);
    return stored_.checkpoint.tree.add(
        value::Tensor{add_tensor(stored_, *item.tensor, std::move(chunks))});
  }

  // Saving turns keys into text, and loses an empty `state`. load_state_dict needs `state`, and
  // without a word ignores what it holds under "0" for the parameter 0.
  void restore_optimizer(ValueId node) {
    Tree& tree = stored_.checkpoint.tree;
    const std::optional<Optimizer> optimizer = as_optimizer(stored_.checkpoint, node);
    if (!optimizer || optimizer->slots.empty()) return;
    if (!tree.find(node, "state")) tree.set(node, "state", tree.add(value::Dict{}));
    Items* states = tree.items(tree.find(node, "state").value());
    if (!states || optimizer->keyed_by_name) return;
    for (auto& [key, state] : *states) {
      const std::string_view text = tree.text(key).value_or("");
      int64_t index = 0;
      std::from_chars(text.data(), text.data() + text.size(), index);
      if (std::to_string(index) == text) key = tree.add(index);
    }
  }

  // Puts a leaf at its path, making maps for keys and lists for indices on the way.
  void place(const DcpItem& item, ValueId leaf) {
    Tree& tree = stored_.checkpoint.tree;
    const auto fail = [&] {
      fail_damaged(metadata_path_, fmt::format("the path of {} clashes with another", item.key));
    };
    ValueId node = stored_.checkpoint.root;
    for (size_t i = 0; i < item.path.size(); ++i) {
      const bool is_last = i + 1 == item.path.size();
      const auto [child, is_new] = children_.try_emplace({node, item.path[i]}, leaf, is_last);
      if (!is_new && (is_last || child->second.second)) fail();
      if (is_new && !is_last) {
        const bool is_list = std::holds_alternative<int64_t>(item.path[i + 1]);
        child->second.first = tree.add(is_list ? Value(value::Sequence{}) : value::Dict{});
      }
      if (is_new && !attach(node, item.path[i], child->second.first)) fail();
      node = child->second.first;
    }
  }

  bool attach(ValueId parent, const DcpStep& step, ValueId child) {
    Tree& tree = stored_.checkpoint.tree;
    if (const auto* key = std::get_if<std::string>(&step)) {
      if (!tree.items(parent)) return false;
      tree.items(parent)->emplace_back(tree.add(*key), child);
      return true;
    }
    auto* list = std::get_if<value::Sequence>(&tree[parent]);
    const int64_t index = std::get<int64_t>(step);
    if (!list) return false;
    // Empty maps vanish on saving, and leave holes.
    if (const int64_t added = index + 1 - std::ssize(list->items); added > 0) {
      list_items_ += added;
      if (list_items_ > kMaxListItems)
        fail_past_limit(metadata_path_, kMaxListItems, "items in lists");
      list->items.resize(index + 1, added > 1 ? tree.add(value::Dict{}) : child);
    }
    list->items[index] = child;
    return true;
  }

  Location metadata_path_;
  StoredCheckpoint stored_;
  std::map<std::string, std::shared_ptr<InputFile>> files_;
  // For a node and a step from it: the child, and whether that is a leaf.
  std::map<std::pair<ValueId, DcpStep>, std::pair<ValueId, bool>> children_;
  int64_t list_items_ = 0;
};

}  // namespace

bool is_dcp(const Probe& probe) {
  return probe.is_folder ? (probe.path / kDcpMetadataName).is_file()
                         : probe.file && probe.path.filename() == kDcpMetadataName;
}

StoredCheckpoint read_dcp(const Probe& probe) {
  return DcpReader(probe.path, probe.is_folder ? probe.path / kDcpMetadataName : probe.path).read();
}

}  // namespace regraft
