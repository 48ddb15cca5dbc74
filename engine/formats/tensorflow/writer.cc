#include <fmt/format.h>

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/formats/tensorflow/object_graph.h"
#include "engine/formats/tensorflow/opaque_variable.h"
#include "engine/formats/tensorflow/state_file.h"
#include "engine/formats/tensorflow/table.h"
#include "engine/formats/tensorflow/tensorflow.h"
#include "engine/formats/writing.h"
#include "engine/storage/storage.h"

namespace regraft {
namespace {

struct BundleRow {
  std::string name;
  BundleEntry entry;
  std::optional<TensorId> tensor{};
  std::string bytes{};  // Of any other variable.
};

std::vector<BundleRow> weight_rows(const Checkpoint& output, OutputLayout& layout) {
  std::vector<BundleRow> rows;
  for (Weight& weight : flat_weights(output, layout)) {
    if (weight.name.empty() || weight.name[0] == '\0' || weight.name == kObjectGraphKey) {
      throw BadInput(fmt::format("TensorFlow cannot hold the name \"{}\"", weight.name),
                     "rename the tensor");
    }
    if (weight.tensor) {
      const TensorInfo& info = output.tensors[*weight.tensor];
      const std::optional<uint64_t> dtype = tensorflow_dtype(info.dtype);
      if (!dtype) fail_dtype("TensorFlow", weight.name, info.dtype);
      rows.push_back({std::move(weight.name),
                      {.dtype = *dtype, .shape = info.shape, .size_bytes = info.size_bytes()},
                      weight.tensor});
    } else if (auto variable = opaque_variable(output.tree, weight.value)) {
      rows.push_back({std::move(weight.name), std::move(variable->entry), std::nullopt,
                      std::move(variable->bytes)});
    } else if (!is_carried_unseen(output, weight, "tensorflow")) {
      layout.not_stored.push_back("value " + weight.name);
    }
  }
  std::ranges::sort(rows, {}, &BundleRow::name);
  return rows;
}

// The source's own graph while the names are the same, since it knows more than they do.
void add_object_graph(const Checkpoint& output, std::vector<BundleRow>& rows) {
  const auto detail = [&](const char* key) -> std::string_view {
    const auto found = output.format_details.find(key);
    return found == output.format_details.end() ? std::string_view() : found->second;
  };
  std::vector<std::string> names;
  names.reserve(rows.size());
  for (const BundleRow& row : rows) names.push_back(row.name);
  std::optional<std::string> graph(detail(kObjectGraphDetail));
  if (hash_of_names(names) != detail(kObjectGraphNamesDetail))
    graph = make_object_graph(names, *graph, output.path);
  if (!graph) return;
  OpaqueVariable variable = string_scalar(*graph);
  rows.insert(std::ranges::lower_bound(rows, kObjectGraphKey, {}, &BundleRow::name),
              {std::string(kObjectGraphKey), std::move(variable.entry), std::nullopt,
               std::move(variable.bytes)});
}

FileLayout data_file(std::string name, std::vector<BundleRow>& rows) {
  FileLayout file{.name = std::move(name)};
  std::vector<Patch> patches;
  for (BundleRow& row : rows) {
    row.entry.shard = 0;
    row.entry.offset_bytes = file.size_bytes;
    if (row.tensor) {
      file.placements.push_back({*row.tensor, file.size_bytes});
    } else {
      row.entry.size_bytes = std::ssize(row.bytes);
      patches.push_back({file.size_bytes, std::move(row.bytes)});
    }
    file.size_bytes = add_output_bytes(file.size_bytes, row.entry.size_bytes);
  }
  file.framing = [patches = std::move(patches)](std::span<const uint32_t>) { return patches; };
  return file;
}

FileLayout index_file(std::string name, const Checkpoint& output, std::vector<BundleRow> rows) {
  const BundleHeader header{.shard_count = 1,
                            .stamp = output.stamp.empty() ? "" : stamp_json(output.stamp)};
  FileLayout file{.name = std::move(name), .entry_point = true};
  file.framing = [header, rows = std::move(rows)](std::span<const uint32_t> crcs) {
    TableRows table{{"", bundle_header_message(header)}};
    for (const BundleRow& row : rows) {
      BundleEntry entry = row.entry;
      if (row.tensor && entry.size_bytes > 0) entry.crc = crcs[*row.tensor];
      table.emplace_back(row.name, bundle_entry_message(entry));
    }
    return std::vector<Patch>{{0, write_table(table)}};
  };
  file.size_bytes = std::ssize(file.framing(std::vector<uint32_t>(output.tensors.size()))[0].bytes);
  return file;
}

// Earlier checkpoints stay listed, so that a Saver still knows of them. A file of that name which
// is no state file is the user's, and is not replaced unasked.
FileLayout state_file(const std::string& prefix, const Location& folder, bool look_at_disk) {
  const Location path = folder / kStateFileName;
  StateFile state;
  bool replaceable = !look_at_disk || !path.exists();
  if (!replaceable && path.is_file()) {
    const Probe probe = probe_path(path);
    replaceable = is_state_file(probe);
    if (replaceable) state = read_state_file(probe);
  }
  state.make_latest(prefix);
  FileLayout file = file_with_content(kStateFileName, state_file_text(state));
  file.replaceable = replaceable;
  return file;
}

// The shards of the index that is there now. A damaged one names none.
std::vector<std::string> old_data_files(const std::string& prefix, const Location& folder) {
  int64_t count = 0;
  try {
    const Location index = folder / (prefix + std::string(kIndexExtension));
    const TableRows rows = read_table(*index.open());
    if (!rows.empty()) count = parse_bundle_header(rows[0].second, index).shard_count;
  } catch (const BadInput&) {
    return {};
  }
  std::vector<std::string> names = folder.list_names();
  std::erase_if(names, [&](const std::string& name) {
    return count == 1 || !name.starts_with(prefix + ".data-") ||
           !name.ends_with(fmt::format("-of-{:05}", count));
  });
  return names;
}

}  // namespace

OutputLayout lay_out_tensorflow(const Checkpoint& output, const WriteOptions& options) {
  OutputLayout layout = layout_beside(options);
  layout.checksum_kind = ChecksumKind::crc32c;
  std::string prefix = output_name(options);
  if (prefix.ends_with(kIndexExtension)) prefix.resize(prefix.size() - kIndexExtension.size());

  std::vector<BundleRow> rows = weight_rows(output, layout);
  leave_out_metadata(output, layout);
  add_object_graph(output, rows);
  layout.files.push_back(data_file(shard_file_name(prefix, 0, 1), rows));
  layout.files.push_back(
      index_file(prefix + std::string(kIndexExtension), output, std::move(rows)));
  // A checkpoint that is replaced where it lies does not become the latest.
  if (!options.is_in_place)
    layout.files.push_back(state_file(prefix, layout.folder, options.path.has_value()));
  if (options.path) layout.obsolete = old_data_files(prefix, layout.folder);
  return layout;
}

}  // namespace regraft
