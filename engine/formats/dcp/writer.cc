#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "engine/checkpoint/plain_data.h"
#include "engine/conventions/megatron.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/dcp/dcp.h"
#include "engine/formats/dcp/metadata.h"
#include "engine/formats/torch/torch.h"
#include "engine/formats/writing.h"
#include "engine/formats/zip/zip_writer.h"

namespace regraft {
namespace {

struct DcpLeaf {
  DcpItem item;
  ValueId node = 0;
};

std::string detail_of(const Checkpoint& output, const char* key) {
  return output.format_details.contains(key) ? output.format_details.at(key) : "";
}

// Flattens a state dict as dcp.save does, since dcp.load asks for the keys that it would give.
// What the source's own planner left whole stays whole.
class Flattener {
 public:
  Flattener(const Checkpoint& output, OutputLayout& layout)
      : output_(output), tree_(output.tree), layout_(layout), unfolding_(output.tree) {
    for (std::string& key : split(detail_of(output, kDcpWholeKeysDetail), '\n'))
      whole_keys_.insert(std::move(key));
  }

  std::vector<DcpLeaf> flatten() && {
    if (!tree_.items(output_.root)) {
      throw BadInput("a distributed checkpoint must be a map at its top level",
                     "set output.weights");
    }
    visit(output_.root, {});
    return std::move(leaves_);
  }

 private:
  const std::vector<ValueId>* list_at(ValueId node) const {
    const auto* sequence = tree_.get<value::Sequence>(node);
    return sequence && sequence->kind == value::Sequence::Kind::list ? &sequence->items : nullptr;
  }

  const value::Tensor* tensor_at(ValueId node) const {
    const auto* tensor = tree_.get<value::Tensor>(node);
    return tensor && !tensor->bare_storage ? tensor : nullptr;
  }

  // A list is one item, unless a tensor or a map is somewhere in it.
  bool is_opened(ValueId list) const {
    std::vector<ValueId> pending{list};
    std::unordered_set<ValueId> seen{list};
    while (!pending.empty()) {
      const std::vector<ValueId>& items = *list_at(pending.back());
      pending.pop_back();
      for (const ValueId item : items) {
        if (tensor_at(item) || tree_.items(item)) return true;
        if (list_at(item) && seen.insert(item).second) pending.push_back(item);
      }
    }
    return false;
  }

  bool stays_whole(const DcpItem& place) const {
    if (place.path.empty()) return false;
    // Among the weights, a value may have been renamed.
    return whole_keys_.contains(place.key) ||
           (output_.weights_entry == "/" && output_.format_details.contains(kDcpUnflattenedDetail));
  }

  // Only the paths to leaves are stored, with keys as text.
  void list_losses(const Items& items, const DcpItem& place) {
    if (place.path.empty()) return;
    // The reader fills in an optimizer's state and a list's holes, which the source lacked too.
    const DcpStep& step = place.path.back();
    const bool is_filled_in = step == DcpStep("state") || std::holds_alternative<int64_t>(step);
    if (is_filled_in && output_.format_details.contains(kDcpWholeKeysDetail)) return;
    if (items.empty()) layout_.not_stored.push_back("the empty entry " + place.key);
    if (std::ranges::any_of(items,
                            [&](const auto& item) { return tree_.get<int64_t>(item.first); }))
      layout_.not_stored.push_back("the integer keys of entry " + place.key);
  }

  void visit(ValueId node, const DcpItem& place) {
    if (!unfolding_.enter(node)) {
      throw BadInput(
          fmt::format("entry {} contains itself or is nested too deep for a distributed checkpoint",
                      place.key),
          "leave it out with output.drop");
    }
    const auto descend = [&](ValueId child, DcpStep step, const std::string& text) {
      DcpItem deeper{place.path.empty() ? text : place.key + "." + text, place.path};
      deeper.path.push_back(std::move(step));
      visit(child, deeper);
    };
    const bool may_open = !stays_whole(place);
    if (const Items* items = tree_.items(node); items && may_open) {
      list_losses(*items, place);
      for (const auto& [key, item] : *items) {
        if (const auto text = tree_.key_text(key)) {
          descend(item, *text, *text);
        } else {
          layout_.not_stored.push_back(
              fmt::format("entry {} with an object as its key", place.key));
        }
      }
    } else if (const auto* list = list_at(node); list && may_open && is_opened(node)) {
      for (int64_t i = 0; i < std::ssize(*list); ++i) descend((*list)[i], i, std::to_string(i));
    } else {
      if (!keys_.insert(place.key).second) {
        throw BadInput(
            fmt::format("two values would have the key {} in a distributed checkpoint", place.key));
      }
      leaves_.push_back({place, node});
      if (const auto* tensor = tensor_at(node))
        leaves_.back().item.tensor = output_.tensors[tensor->id];
    }
    unfolding_.leave();
  }

  const Checkpoint& output_;
  const Tree& tree_;
  OutputLayout& layout_;
  Unfolding unfolding_;
  std::vector<DcpLeaf> leaves_;
  std::unordered_set<std::string> keys_;
  std::unordered_set<std::string> whole_keys_;
};

FileLayout leaf_archive(const Checkpoint& output, const DcpLeaf& leaf) {
  if (!leaf.item.tensor) return lay_out_torch_file("", output.tree, leaf.node, output.tensors, {});
  // The loader takes only plain tensors.
  Tree tree;
  const ValueId plain = tree.add(value::Tensor{output.tree.get<value::Tensor>(leaf.node)->id});
  return lay_out_torch_file("", tree, plain, output.tensors, {});
}

// One file of archives, one after another. Each leaf learns where its own lies.
FileLayout archives_file(std::string name, std::span<DcpLeaf> leaves,
                         std::span<FileLayout> archives) {
  FileLayout file{.name = std::move(name)};
  std::vector<std::pair<int64_t, decltype(FileLayout::framing)>> framings;
  for (size_t i = 0; i < leaves.size(); ++i) {
    const int64_t start_bytes = round_up(file.size_bytes, ZipWriter::kAlignmentBytes);
    DcpItem& item = leaves[i].item;
    item.pieces = {{item.tensor ? whole_box(item.tensor->shape) : Box{}, file.name, start_bytes,
                    archives[i].size_bytes}};
    for (const Placement& placement : archives[i].placements) {
      file.placements.push_back({placement.tensor, start_bytes + placement.offset_bytes});
    }
    framings.emplace_back(start_bytes, std::move(archives[i].framing));
    file.size_bytes = add_output_bytes(start_bytes, archives[i].size_bytes);
  }
  file.framing = [framings = std::move(framings)](std::span<const uint32_t> crcs) {
    std::vector<Patch> patches;
    for (const auto& [start_bytes, framing] : framings) {
      for (Patch& patch : framing(crcs))
        patches.push_back({start_bytes + patch.offset_bytes, std::move(patch.bytes)});
    }
    return patches;
  };
  return file;
}

// The data files of the metadata that is there now. A damaged one names none.
std::vector<std::string> old_archive_files(const OutputLayout& layout) {
  std::set<std::string> names;
  try {
    for (const DcpItem& item :
         read_dcp_metadata(*(layout.folder / kDcpMetadataName).open()).items) {
      for (const DcpPiece& piece : item.pieces) {
        if (piece.file.ends_with(".distcp") && piece.file.find('/') == std::string::npos)
          names.insert(piece.file);
      }
    }
  } catch (const BadInput&) {
    return {};
  }
  for (const FileLayout& file : layout.files) names.erase(file.name);
  return {names.begin(), names.end()};
}

}  // namespace

OutputLayout lay_out_dcp(const Checkpoint& output, const WriteOptions& options) {
  OutputLayout layout = layout_inside(options);
  layout.checksum_kind = ChecksumKind::crc32;
  leave_out_metadata(output, layout);
  std::vector<DcpLeaf> leaves = Flattener(output, layout).flatten();
  std::vector<FileLayout> archives;
  std::vector<int64_t> sizes_bytes;
  for (const DcpLeaf& leaf : leaves) {
    archives.push_back(leaf_archive(output, leaf));
    sizes_bytes.push_back(archives.back().size_bytes);
  }
  size_t first = 0;
  for (const size_t end : shard_ends(sizes_bytes, options.shard_size_bytes)) {
    layout.files.push_back(archives_file(fmt::format("__{}_0.distcp", layout.files.size()),
                                         std::span(leaves).subspan(first, end - first),
                                         std::span(archives).subspan(first, end - first)));
    first = end;
  }

  DcpMetadata metadata{.stamp = output.stamp,
                       .is_flattened = !output.format_details.contains(kDcpUnflattenedDetail),
                       .attributes = detail_of(output, kDcpAttributesDetail)};
  for (DcpLeaf& leaf : leaves) {
    metadata.is_flattened = metadata.is_flattened || leaf.item.path.size() > 1;
    metadata.items.push_back(std::move(leaf.item));
  }
  layout.files.push_back(file_with_content(kDcpMetadataName, dcp_metadata_pickle(metadata)));
  layout.files.back().entry_point = true;
  if (options.path) layout.obsolete = old_archive_files(layout);
  return layout;
}

}  // namespace regraft
