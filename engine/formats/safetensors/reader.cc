#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"
#include "engine/formats/reading.h"
#include "engine/formats/safetensors/header.h"

namespace regraft {
namespace {

TensorInfo row_info(const SafetensorsRow& row, const Location& path) {
  if (!row.shape || row.offsets_bytes.size() != 2 || row.dtype.empty()) {
    fail_damaged(path, fmt::format("its header lacks the dtype, shape or offsets of {}", row.name));
  }
  const auto dtypes = safetensors_dtypes();
  const auto type = std::ranges::find(dtypes, row.dtype, &SafetensorsDType::name);
  if (type == dtypes.end()) {
    throw BadInput(
        fmt::format("{}: {} has the unknown dtype {}", path.string(), row.name, row.dtype));
  }
  TensorInfo info{type->dtype, *row.shape};
  check_shape(path, row.name, info.shape);
  if (type->value_bits != 0) {
    if (info.shape.empty() || info.shape.back() * type->value_bits % 8 != 0) {
      throw BadInput(
          fmt::format("{}: the rows of {} do not end on whole bytes, so it cannot be read",
                      path.string(), row.name));
    }
    info.shape.back() = info.shape.back() * type->value_bits / 8;
  }
  const int64_t begin = row.offsets_bytes[0];
  const int64_t end = row.offsets_bytes[1];
  if (begin < 0 || end < begin || end - begin != info.size_bytes()) {
    fail_damaged(path, fmt::format("the offsets of {} do not fit its shape and dtype", row.name));
  }
  return info;
}

void check_ranges(const std::vector<SafetensorsRow>& rows, int64_t data_bytes,
                  const Location& path) {
  std::vector<const SafetensorsRow*> sorted;
  sorted.reserve(rows.size());
  for (const SafetensorsRow& row : rows) sorted.push_back(&row);
  std::ranges::sort(sorted, {}, [](const SafetensorsRow* row) {
    return std::pair(row->offsets_bytes[0], row->offsets_bytes[1]);
  });
  int64_t end_bytes = 0;
  for (const SafetensorsRow* row : sorted) {
    if (row->offsets_bytes[0] != end_bytes) {
      fail_damaged(path, fmt::format("{} overlaps another tensor, or follows a gap", row->name));
    }
    end_bytes = row->offsets_bytes[1];
  }
  if (end_bytes > data_bytes) {
    fail_cut_off(path, fmt::format("it has {} of its {} bytes of data", data_bytes, end_bytes));
  }
  if (end_bytes < data_bytes) {
    fail_damaged(path, counted(data_bytes - end_bytes, "byte") + " follow its last tensor");
  }
}

}  // namespace

bool is_safetensors(const Probe& probe) {
  // There is no magic: only the header's length, and its opening brace.
  const std::string_view head = probe.head;
  const size_t brace = head.find_first_not_of(" \t\r\n", 8);
  return brace != std::string_view::npos && head[brace] == '{' &&
         little_endian(head.substr(4, 4)) == 0;
}

StoredCheckpoint read_safetensors(const Probe& probe) {
  const Location& path = probe.path;
  const auto header_bytes = static_cast<int64_t>(little_endian(probe.head.substr(0, 4)));
  if (header_bytes > kMaxSafetensorsHeaderBytes) {
    fail_past_limit(path, kMaxSafetensorsHeaderBytes, "bytes of header");
  }
  const int64_t data_offset_bytes = 8 + header_bytes;
  if (data_offset_bytes > probe.file->size_bytes()) fail_cut_off(path, "it ends inside its header");
  const SafetensorsHeader header =
      parse_safetensors_header(probe.file->read_string(8, header_bytes), path);

  StoredCheckpoint stored = flat_checkpoint(path, "safetensors");
  Checkpoint& checkpoint = stored.checkpoint;
  checkpoint.has_order = false;
  std::unordered_set<std::string_view> names(header.rows.size());
  std::vector<TensorInfo> infos;
  infos.reserve(header.rows.size());
  for (const SafetensorsRow& row : header.rows) {
    if (!names.insert(row.name).second) fail_damaged(path, "it has two tensors named " + row.name);
    infos.push_back(row_info(row, path));
  }
  const int64_t data_bytes = probe.file->size_bytes() - data_offset_bytes;
  check_ranges(header.rows, data_bytes, path);
  // There are no checksums, so one record serves all tensors.
  stored.records = {{.file = probe.file,
                     .name = "its data",
                     .offset_bytes = data_offset_bytes,
                     .size_bytes = data_bytes}};
  checkpoint.tensors.reserve(infos.size());
  stored.chunks.reserve(infos.size());
  for (size_t i = 0; i < infos.size(); ++i) {
    const SafetensorsRow& row = header.rows[i];
    Chunk chunk{.box = whole_box(infos[i].shape),
                .offset_bytes = row.offsets_bytes[0],
                .strides = row_major_strides(infos[i].shape)};
    add_weight(checkpoint, row.name,
               value::Tensor{add_tensor(stored, std::move(infos[i]), {std::move(chunk)})});
  }

  for (const auto& [key, text] : header.metadata) {
    if (key == kStampKey) {
      checkpoint.stamp = parse_stamp(text, path.string());
    } else if (key != "format" && names.contains(text) && !names.contains(key)) {
      checkpoint.format_details[std::string(kTieNoteDetail) + key] = text;
    } else {
      checkpoint.metadata[key] = text;
    }
  }
  return stored;
}

}  // namespace regraft
