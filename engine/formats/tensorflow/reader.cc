#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/formats/bytes.h"
#include "engine/formats/folder.h"
#include "engine/formats/probe.h"
#include "engine/formats/reading.h"
#include "engine/formats/tensorflow/object_graph.h"
#include "engine/formats/tensorflow/opaque_variable.h"
#include "engine/formats/tensorflow/state_file.h"
#include "engine/formats/tensorflow/table.h"
#include "engine/formats/tensorflow/tensorflow.h"

namespace regraft {
namespace {

class BundleReader {
 public:
  explicit BundleReader(const Probe& index) : path_(index.path), rows_(read_table(*index.file)) {
    if (rows_.empty() || !rows_[0].first.empty()) fail_damaged(path_, "it has no header");
    header_ = parse_bundle_header(rows_[0].second, path_);
    stored_ = flat_checkpoint(path_.parent_path() / path_.path().stem(), "tensorflow");
  }

  StoredCheckpoint read() && {
    Checkpoint& checkpoint = stored_.checkpoint;
    checkpoint.has_order = false;
    if (!header_.stamp.empty()) checkpoint.stamp = parse_stamp(header_.stamp, path_.string());
    std::vector<std::string> names;
    for (const auto& [name, message] : rows_) {
      if (name.empty() || name[0] == '\0') continue;
      const BundleEntry entry = parse_bundle_entry(message, path_);
      check_shape(path_, name, entry.shape);
      if (name == kObjectGraphKey && entry.dtype == kTensorflowString) {
        checkpoint.format_details[kObjectGraphDetail] =
            checked_strings(read_opaque(name, entry), path_, name);
        continue;
      }
      names.push_back(name);
      if (const std::optional<DType> dtype = dtype_from_tensorflow(entry.dtype)) {
        add_weight(
            checkpoint, name,
            value::Tensor{add_tensor(stored_, {*dtype, entry.shape}, chunks_of(name, entry))});
      } else {
        const ValueId node = add_opaque_variable(checkpoint.tree, read_opaque(name, entry));
        checkpoint.tree.items(checkpoint.root)->emplace_back(checkpoint.tree.add(name), node);
      }
    }
    if (checkpoint.format_details.contains(kObjectGraphDetail)) {
      checkpoint.format_details[kObjectGraphNamesDetail] = hash_of_names(names);
    }
    return std::move(stored_);
  }

 private:
  Record record_of(const std::string& name, const BundleEntry& entry) {
    if (entry.shard >= header_.shard_count)
      fail_damaged(path_, name + " lies in a shard that it has not");
    std::shared_ptr<InputFile>& file = shards_[entry.shard];
    if (!file)
      file = open_named_file(
          path_, shard_file_name(path_.path().stem().string(), entry.shard, header_.shard_count));
    if (entry.offset_bytes + entry.size_bytes > file->size_bytes()) {
      if (const Probe shard = probe_file(file); is_refused_kind(shard)) refuse(shard);
      fail_cut_off(file->path(), fmt::format("it ends before {} does", name));
    }
    return {.file = file,
            .name = name,
            .offset_bytes = entry.offset_bytes,
            .size_bytes = entry.size_bytes,
            .checksum_kind = ChecksumKind::crc32c,
            .checksum = entry.crc};
  }

  Chunk chunk_of(const std::string& name, const BundleEntry& entry, Box box) {
    if (entry.shape != box.size ||
        entry.size_bytes !=
            element_count(box.size) * size_bytes(*dtype_from_tensorflow(entry.dtype))) {
      fail_damaged(path_, fmt::format("the size of {} does not fit its shape", name));
    }
    Chunk chunk = add_record(stored_, record_of(name, entry), std::move(box));
    chunk.big_endian = header_.big_endian;
    return chunk;
  }

  std::vector<Chunk> chunks_of(const std::string& name, const BundleEntry& entry) {
    if (entry.slices.empty()) return {chunk_of(name, entry, whole_box(entry.shape))};
    std::vector<Chunk> chunks;
    for (Box box : entry.slices) {
      const std::string key = slice_key(name, box);
      const auto row = std::ranges::lower_bound(rows_, key, {}, &TableRows::value_type::first);
      if (row == rows_.end() || row->first != key)
        fail_damaged(path_, "it lacks a part of " + name);
      const BundleEntry part = parse_bundle_entry(row->second, path_);
      check_shape(path_, name, part.shape);
      if (part.dtype != entry.dtype || box.size.size() != entry.shape.size()) {
        fail_damaged(path_, fmt::format("a part of {} has another dtype or rank", name));
      }
      for (size_t axis = 0; axis < box.size.size(); ++axis) {
        if (box.size[axis] == -1) box.size[axis] = entry.shape[axis];
      }
      chunks.push_back(chunk_of(name, part, std::move(box)));
    }
    check_tiling(path_, name, entry.shape, chunks);
    return chunks;
  }

  OpaqueVariable read_opaque(const std::string& name, const BundleEntry& entry) {
    constexpr uint64_t kVariant = 21;
    if ((entry.dtype != kTensorflowString && entry.dtype != kVariant) || !entry.slices.empty()) {
      throw BadInput(fmt::format(
          "{}: {} is {}, which cannot be read", path_.string(), name,
          entry.slices.empty()
              ? fmt::format("of TensorFlow's quantized or unknown dtype {}", entry.dtype)
              : "partitioned and holds no numbers"));
    }
    const Record record = record_of(name, entry);
    opaque_bytes_ += record.size_bytes;
    if (opaque_bytes_ > kMaxTextBytes)
      fail_past_limit(path_, kMaxTextBytes, "bytes of strings and objects");
    OpaqueVariable variable{entry,
                            record.file->read_string(record.offset_bytes, record.size_bytes)};
    if (entry.dtype == kTensorflowString) checked_strings(variable, record.file->path(), name);
    return variable;
  }

  Location path_;
  TableRows rows_;
  BundleHeader header_;
  std::map<int64_t, std::shared_ptr<InputFile>> shards_;
  StoredCheckpoint stored_;
  int64_t opaque_bytes_ = 0;
};

}  // namespace

StoredCheckpoint read_tensorflow(const Probe& probe) {
  const Probe index = find_index(probe);
  if (index.head.empty() || (is_refused_kind(index) && !has_table_magic(*index.file)))
    refuse(index);
  // A V1 file is also a table, but it holds the tensor data, so it may be too large to parse.
  if (index.path.extension() != kIndexExtension && has_table_magic(*index.file)) {
    throw BadInput(
        index.path.string() + " is in TensorFlow's single-file V1 format, which cannot be read",
        "restore it in TensorFlow, and save it with a Saver of today");
  }
  return BundleReader(index).read();
}

}  // namespace regraft
