#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_set>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"
#include "engine/formats/safetensors/data_order.h"
#include "engine/formats/safetensors/header.h"
#include "engine/formats/writing.h"

namespace regraft {
namespace {

std::string header_row(const std::string& name, const TensorInfo& info, int64_t offset_bytes) {
  if (name == kMetadataName || !is_utf8(name)) {
    throw BadInput(fmt::format("safetensors cannot hold the name {}", name), "rename the tensor");
  }
  const auto dtypes = safetensors_dtypes();
  const DType dtype = info.dtype == DType::any_float ? DType::float32 : info.dtype;
  const auto type = std::ranges::find(dtypes, dtype, &SafetensorsDType::dtype);
  if (type == dtypes.end()) fail_dtype("safetensors", name, dtype);
  Shape shape = info.shape;
  if (type->value_bits != 0) {
    if (shape.empty() || shape.back() * 8 % type->value_bits != 0) {
      throw BadInput(
          fmt::format("safetensors cannot hold {}: the rows of {} {} are no whole values", name,
                      dtype_name(dtype), shape_text(shape)));
    }
    shape.back() = shape.back() * 8 / type->value_bits;
  }
  return fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                     json_string(name), type->name, fmt::join(shape, ","), offset_bytes,
                     offset_bytes + info.size_bytes());
}

}  // namespace

Metadata safetensors_metadata(const Checkpoint& output, std::span<const Weight> weights) {
  Metadata metadata = output.metadata;
  metadata.emplace("format", "pt");  // transformers 4 rejects metadata without it.
  if (!output.stamp.empty()) metadata[kStampKey] = stamp_json(output.stamp);
  std::unordered_set<std::string_view> names;
  for (const auto& [key, kept] : output.format_details) {
    if (!key.starts_with(kTieNoteDetail)) continue;
    if (names.empty()) {
      for (const Weight& weight : weights) names.insert(weight.name);
    }
    const std::string dropped = key.substr(kTieNoteDetail.size());
    if (names.contains(kept) && !names.contains(dropped)) metadata.emplace(dropped, kept);
  }
  return metadata;
}

FileLayout lay_out_safetensors_file(std::string name, const Checkpoint& output,
                                    std::span<const Weight> weights, const Metadata& metadata,
                                    const WriteOptions& options) {
  const auto info = [&](size_t i) -> const TensorInfo& {
    return output.tensors[*weights[i].tensor];
  };
  std::vector<DataItem> items(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    items[i] = {info(i).size_bytes(), size_bytes(info(i).dtype)};
    if (!options.source_offset_bytes) continue;
    if (const std::optional<int64_t> offset = options.source_offset_bytes(*weights[i].tensor))
      items[i].wanted_phase_bytes = *offset % kBlockBytes;
  }
  const auto [data_order, phase_bytes] = order_data(items);
  std::vector<int64_t> offsets_bytes(weights.size());
  int64_t data_bytes = 0;
  for (const size_t i : data_order) {
    offsets_bytes[i] = data_bytes;
    data_bytes = add_output_bytes(data_bytes, info(i).size_bytes());
  }

  std::vector<std::string> notes;
  for (const auto& [key, text] : metadata)
    notes.push_back(json_string(key) + ":" + json_string(text));
  std::string json = fmt::format(R"({{"{}":{{{}}})", kMetadataName, fmt::join(notes, ","));
  for (size_t i = 0; i < weights.size(); ++i) {
    json += ',';
    json += header_row(weights[i].name, info(i), offsets_bytes[i]);
  }
  json += '}';
  const int64_t least_bytes = std::ssize(json) + 8;
  const int64_t data_offset_bytes =
      phase_bytes ? round_up(least_bytes - *phase_bytes, kBlockBytes) + *phase_bytes
                  : round_up(least_bytes, 64);
  json.resize(data_offset_bytes - 8, ' ');
  if (std::ssize(json) > kMaxSafetensorsHeaderBytes) {
    throw BadInput(fmt::format("{} would have a header of {}, more than safetensors loads", name,
                               size_text(std::ssize(json))),
                   "write a folder of shards: --format huggingface, with output.shard-size");
  }

  std::string header;
  append_little_endian(header, json.size(), 8);
  FileLayout file = file_with_content(std::move(name), header + json);
  for (const size_t i : data_order) {
    file.placements.push_back({*weights[i].tensor, file.size_bytes + offsets_bytes[i]});
  }
  file.size_bytes += data_bytes;
  return file;
}

OutputLayout lay_out_safetensors(const Checkpoint& output, const WriteOptions& options) {
  OutputLayout layout = layout_beside(options);
  std::vector<Weight> weights = flat_weights(output, layout);
  leave_out_other_values(weights, layout);
  layout.files.push_back(lay_out_safetensors_file(output_name(options), output, weights,
                                                  safetensors_metadata(output, weights), options));
  layout.files.back().entry_point = true;
  return layout;
}

}  // namespace regraft
