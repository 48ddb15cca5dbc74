#include <fmt/format.h>

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/formats/bytes.h"
#include "engine/formats/gguf/fields.h"
#include "engine/formats/gguf/gguf.h"
#include "engine/formats/writing.h"

namespace regraft {
namespace {

struct GgufKeyList {
  std::string bytes;
  uint64_t count = 0;

  void add(std::string_view key, const std::string& value_bytes) {
    gguf::append_text(bytes, key);
    bytes += value_bytes;
    ++count;
  }
  void add(const std::string& key, const Json& value, std::string_view type) {
    add(key, gguf::value_bytes(key, value, type));
  }
};

GgufKeyList model_keys(const Checkpoint& output, const Json& metadata) {
  const auto& details = output.format_details;
  const Json types = details.contains(kGgufTypesDetail)
                         ? parse_json(details.at(kGgufTypesDetail), output.path.string())
                         : Json::object();
  GgufKeyList keys;
  for (const auto& [key, value] : metadata.get_ref<const Json::object_t&>()) {
    if (key.starts_with("split.") || key == kStampKey) {
      throw BadInput(fmt::format("the GGUF key {} cannot be set", key),
                     "Regraft writes it; `output.shard-size` makes a split");
    }
    const auto stored = details.find(gguf::kBytesDetail + key);
    if (stored == details.end()) {
      keys.add(key, value, types.value(key, gguf::usual_type(key, value)));
      continue;
    }
    const auto file = memory_input(output.path, stored->second);
    if (dump_json(gguf::HeaderReader(*file).value().second) != dump_json(value)) {
      throw BadInput(fmt::format("the GGUF key {} holds text that is no UTF-8", key),
                     "leave it as it is, or remove it");
    }
    keys.add(key, stored->second);
  }
  if (!output.stamp.empty()) keys.add(kStampKey, stamp_json(output.stamp), "string");
  return keys;
}

void append_record(std::string& header, const std::string& name, const TensorInfo& info,
                   int64_t offset_bytes) {
  constexpr size_t kLongestNameBytes = 63;
  const DType dtype = info.dtype == DType::any_float ? DType::float32 : info.dtype;
  const auto* type = std::ranges::find(gguf::kTensorTypes, dtype, &gguf::TensorType::dtype);
  if (type == gguf::kTensorTypes.end()) fail_dtype("GGUF", name, dtype);
  if (name.size() > kLongestNameBytes || std::ssize(info.shape) > gguf::kMaxAxes) {
    throw BadInput(fmt::format("GGUF cannot hold {} {}", name, shape_text(info.shape)),
                   "a name may have 63 bytes, and a tensor 4 axes");
  }
  gguf::append_text(header, name);
  append_little_endian(header, info.shape.size(), 4);
  for (size_t axis = info.shape.size(); axis-- > 0;)
    append_little_endian(header, info.shape[axis], 8);
  append_little_endian(header, type->id, 4);
  append_little_endian(header, offset_bytes, 8);
}

FileLayout lay_out_gguf_file(std::string name, const Checkpoint& output,
                             std::span<const Weight> weights, const GgufKeyList& keys,
                             int64_t alignment_bytes) {
  std::string header(gguf::kMagic);
  append_little_endian(header, 3, 4);
  append_little_endian(header, weights.size(), 8);
  append_little_endian(header, keys.count, 8);
  header += keys.bytes;
  std::vector<Placement> placements;
  int64_t data_bytes = 0;
  for (const Weight& weight : weights) {
    const TensorInfo& info = output.tensors[*weight.tensor];
    append_record(header, weight.name, info, data_bytes);
    placements.push_back({*weight.tensor, data_bytes});
    data_bytes = add_output_bytes(data_bytes, round_up(info.size_bytes(), alignment_bytes));
  }
  FileLayout file = file_with_content(std::move(name), std::move(header));
  const int64_t start_bytes = round_up(file.size_bytes, alignment_bytes);
  for (Placement& placement : placements) placement.offset_bytes += start_bytes;
  file.placements = std::move(placements);
  file.size_bytes = start_bytes + data_bytes;
  return file;
}

}  // namespace

OutputLayout lay_out_gguf(const Checkpoint& output, const WriteOptions& options) {
  OutputLayout layout = layout_beside(options);
  std::vector<Weight> weights = flat_weights(output, layout);
  leave_out_other_values(weights, layout);
  leave_out_metadata(output, layout);
  const Json metadata = read_config(output, kGgufMetadataFile).value_or(Json::object());
  const std::optional<int64_t> alignment =
      metadata.is_object() ? gguf::alignment_bytes(metadata) : std::nullopt;
  if (!alignment) throw BadInput(fmt::format("{} must be a power of two", gguf::kAlignmentKey));

  std::vector<int64_t> sizes_bytes;
  sizes_bytes.reserve(weights.size());
  for (const Weight& weight : weights)
    sizes_bytes.push_back(output.tensors[*weight.tensor].size_bytes());
  const std::vector<size_t> ends = shard_ends(sizes_bytes, options.shard_size_bytes);
  const int64_t count = std::ssize(ends);
  const std::string name = output_name(options);
  const std::string stem = gguf::stem_of(name);
  for (int64_t index = 0; index < count; ++index) {
    GgufKeyList keys = index == 0 ? model_keys(output, metadata) : GgufKeyList();
    if (index > 0 && metadata.contains(gguf::kAlignmentKey))
      keys.add(gguf::kAlignmentKey, *alignment, "u32");
    if (count > 1) {
      keys.add(gguf::kPartKey, index, "u16");
      keys.add(gguf::kPartCountKey, count, "u16");
      keys.add(gguf::kTensorCountKey, weights.size(), "i32");
    }
    const size_t first = index == 0 ? 0 : ends[index - 1];
    layout.files.push_back(lay_out_gguf_file(
        count > 1 ? gguf::part_name(stem, index, count) : name, output,
        std::span(weights).subspan(first, ends[index] - first), keys, *alignment));
  }
  layout.files.front().entry_point = true;
  // The source would stay where it is, and pass for the result.
  if (options.is_in_place &&
      (layout.files.front().name != name || (count == 1 && name.size() > stem.size() + 5))) {
    throw BadInput(fmt::format("{} cannot be split differently in place", options.path->string()),
                   "write it under another name");
  }
  return layout;
}

}  // namespace regraft
