#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"
#include "engine/formats/folder.h"
#include "engine/formats/gguf/fields.h"
#include "engine/formats/gguf/gguf.h"
#include "engine/formats/reading.h"
#include "engine/formats/writing.h"

namespace regraft {
namespace {

constexpr uint64_t kMaxGgufKeys = 10'000;

struct GgufKeys {
  Json values = Json::object();
  Json types = Json::object();
  std::map<std::string, std::string> details;

  // Removes a key that is no part of the model.
  Json take(const char* key, const Json& fallback) {
    Json value = values.value(key, fallback);
    values.erase(key);
    types.erase(key);
    return value;
  }
};

GgufKeys read_gguf_keys(gguf::HeaderReader& header, uint64_t count, const Location& path) {
  if (count > kMaxGgufKeys) fail_past_limit(path, kMaxGgufKeys, "keys");
  GgufKeys keys;
  for (uint64_t i = 0; i < count; ++i) {
    const std::string key = header.text();
    if (!is_utf8(key) || keys.values.contains(key))
      fail_damaged(path, fmt::format("its key {} is there twice, or is no text", key));
    const int64_t start_bytes = header.position_bytes();
    auto [type, value] = header.value();
    const auto is_garbled = [](const Json& item) {
      return item.is_string() && !is_utf8(item.get_ref<const std::string&>());
    };
    if (std::any_of(value.begin(), value.end(), is_garbled))
      keys.details[gguf::kBytesDetail + key] = header.bytes_since(start_bytes);
    keys.types[key] = type;
    keys.values[key] = std::move(value);
  }
  return keys;
}

TensorInfo read_gguf_info(gguf::HeaderReader& header, const std::string& name,
                          const Location& path) {
  const uint64_t rank = header.number(4);
  if (rank > gguf::kMaxAxes) fail_damaged(path, fmt::format("{} has {} axes", name, rank));
  Shape shape(rank);
  for (size_t axis = rank; axis-- > 0;) shape[axis] = static_cast<int64_t>(header.number(8));
  check_shape(path, name, shape);
  const uint64_t id = header.number(4);
  const auto* type = std::ranges::find(gguf::kTensorTypes, id, &gguf::TensorType::id);
  if (type == gguf::kTensorTypes.end()) {
    throw BadInput(
        fmt::format("{}: {} has the unknown type {}", path.string(), name, id),
        "if the file is not damaged, it needs a later Regraft, or its own fork of llama.cpp");
  }
  if ((rank == 0 ? 1 : shape.back()) % block_elements(type->dtype) != 0) {
    fail_damaged(path, fmt::format("the rows of {} {} are no whole blocks of {}", name,
                                   shape_text(shape), dtype_name(type->dtype)));
  }
  return {type->dtype, std::move(shape)};
}

// Adds the file's tensors to `stored`.
GgufKeys read_gguf_file(const std::shared_ptr<InputFile>& file, StoredCheckpoint& stored,
                        std::unordered_set<std::string>& names) {
  const Location& path = file->path();
  gguf::HeaderReader header(*file);
  if (header.take(4) != gguf::kMagic) fail_damaged(path, "it is no GGUF file");
  if (const uint64_t version = header.number(4); version != 2 && version != 3) {
    throw BadInput(version == 3U << 24
                       ? path.string() + " is a big-endian GGUF file"
                       : fmt::format("{} is a GGUF file of version {}", path.string(), version),
                   "versions 2 and 3 are read, if little-endian");
  }
  const uint64_t tensor_count = header.number(8);
  if (tensor_count > kMaxTensors) fail_past_limit(path, kMaxTensors, "tensors");
  GgufKeys keys = read_gguf_keys(header, header.number(8), path);
  const std::optional<int64_t> alignment = gguf::alignment_bytes(keys.values);
  if (!alignment) fail_damaged(path, "its alignment is no power of two");

  int64_t data_bytes = 0;
  for (uint64_t i = 0; i < tensor_count; ++i) {
    std::string name = header.text();
    if (!names.insert(name).second) fail_damaged(path, "it has two tensors named " + name);
    TensorInfo info = read_gguf_info(header, name, path);
    const int64_t offset_bytes = round_up(data_bytes, *alignment);
    if (header.number(8) != static_cast<uint64_t>(offset_bytes))
      fail_damaged(path, name + " overlaps another tensor, or follows a gap");
    data_bytes = offset_bytes + info.size_bytes();
    if (data_bytes > file->size_bytes()) fail_cut_off(path, "it ends before the data of " + name);
    const Shape shape = info.as_stored().shape;
    Chunk chunk{whole_box(shape), static_cast<int32_t>(stored.records.size()), offset_bytes,
                row_major_strides(shape)};
    add_weight(stored.checkpoint, std::move(name),
               value::Tensor{add_tensor(stored, std::move(info), {std::move(chunk)})});
  }
  const int64_t start_bytes =
      std::min(round_up(header.position_bytes(), *alignment), file->size_bytes());
  if (const int64_t held = file->size_bytes() - start_bytes; held < data_bytes)
    fail_cut_off(path, fmt::format("it has {} of its {} bytes of data", held, data_bytes));
  stored.records.push_back({file, "its data", start_bytes, data_bytes});
  return keys;
}

}  // namespace

bool is_gguf(const Probe& probe) { return probe.head.starts_with(gguf::kMagic); }

StoredCheckpoint read_gguf(const Probe& probe) {
  const Location& path = probe.path;
  StoredCheckpoint stored = flat_checkpoint(path, kGgufFormat);
  Checkpoint& checkpoint = stored.checkpoint;
  std::unordered_set<std::string> names;
  GgufKeys keys = read_gguf_file(probe.file, stored, names);

  const Json count = keys.take(gguf::kPartCountKey, 1);
  const Json total = keys.take(gguf::kTensorCountKey, nullptr);
  if (!count.is_number_integer() || count > UINT16_MAX)
    fail_damaged(path, "its count of parts is impossible");
  const auto parts = count.get<int64_t>();
  const std::string stem = gguf::stem_of(path.filename());
  if (keys.take(gguf::kPartKey, 0) != 0) {
    throw BadInput(path.string() + " is not the first part of its model",
                   "give " + gguf::part_name(stem, 0, parts));
  }
  for (int64_t index = 1; index < parts; ++index) {
    const auto file = open_named_file(path, gguf::part_name(stem, index, parts));
    GgufKeys own = read_gguf_file(file, stored, names);
    if (own.take(gguf::kPartKey, nullptr) != index ||
        own.take(gguf::kTensorCountKey, total) != total)
      fail_damaged(file->path(), "it is another part than its name says, or is of another model");
  }
  if (parts > 1 && !total.is_null() && total != names.size())
    fail_damaged(path,
                 fmt::format("its parts hold {} of {} tensors", names.size(), dump_json(total)));

  if (const Json stamp = keys.take(kStampKey, nullptr); stamp.is_string())
    checkpoint.stamp = parse_stamp(stamp.get<std::string>(), path.string());
  checkpoint.side_files = {{kGgufMetadataFile, {}, dump_json(keys.values)}};
  checkpoint.format_details = std::move(keys.details);
  checkpoint.format_details[kGgufTypesDetail] = dump_json(keys.types);
  return stored;
}

}  // namespace regraft
