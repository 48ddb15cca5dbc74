#include "engine/formats/tensorflow/bundle.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/limits.h"
#include "engine/formats/bytes.h"
#include "engine/formats/tensorflow/protobuf.h"
#include "engine/formats/tensorflow/table.h"

namespace regraft {
namespace {

// The stamp is a header field, which TensorFlow skips. An extra key would show up as a variable.
constexpr int kStampField = 1000;

constexpr std::pair<uint64_t, DType> kTensorflowDTypes[] = {
    {1, DType::float32},
    {2, DType::float64},
    {3, DType::int32},
    {4, DType::uint8},
    {5, DType::int16},
    {6, DType::int8},
    {8, DType::complex64},
    {9, DType::int64},
    {10, DType::boolean},
    {14, DType::bfloat16},
    {17, DType::uint16},
    {18, DType::complex128},
    {19, DType::float16},
    {22, DType::uint32},
    {23, DType::uint64},
    {24, DType::float8_e5m2},
    {25, DType::float8_e4m3fn},
    {26, DType::float8_e4m3fnuz},
    {28, DType::float8_e5m2fnuz},
    {1, DType::any_float},
};

// Clamps a huge value to one that cannot overflow in a sum, and that every later check rejects.
int64_t field_size(const ProtoField& field) {
  return static_cast<int64_t>(std::min(field.integer, uint64_t{1} << 60));
}

Shape parse_shape(std::string_view message, const Location& path) {
  Shape shape;
  for_each_field(message, path, [&](const ProtoField& axis) {
    if (axis.number != 2) return;
    if (std::ssize(shape) == kMaxRank) fail_past_limit(path, kMaxRank, "axes to a tensor");
    shape.push_back(0);
    for_each_field(axis.bytes, path, [&](const ProtoField& field) {
      if (field.number == 1) shape.back() = field_size(field);
    });
  });
  return shape;
}

Box parse_slice(std::string_view message, const Location& path) {
  Box slice;
  for_each_field(message, path, [&](const ProtoField& extent) {
    if (std::ssize(slice.start) == kMaxRank) fail_past_limit(path, kMaxRank, "axes to a tensor");
    slice.start.push_back(0);
    slice.size.push_back(-1);
    for_each_field(extent.bytes, path, [&](const ProtoField& field) {
      if (field.number == 1) slice.start.back() = field_size(field);
      if (field.number == 2) slice.size.back() = field_size(field);
    });
  });
  return slice;
}

// Appends a number so that keys sort numerically. It uses the fewest bytes n whose low 7n bits hold
// the number and its sign, and flips the top n bits.
void append_ordered_number(std::string& key, int64_t number) {
  int size_bytes = 1;
  while (size_bytes < 9 && (number >> (7 * size_bytes - 1)) != (number < 0 ? -1 : 0)) ++size_bytes;
  const __int128_t flipped =
      __int128_t{number} ^ (((__int128_t{1} << size_bytes) - 1) << (7 * size_bytes));
  for (int i = size_bytes; i-- > 0;) key += static_cast<char>(flipped >> (8 * i));
}

}  // namespace

BundleHeader parse_bundle_header(std::string_view message, const Location& path) {
  BundleHeader header;
  for_each_field(message, path, [&](const ProtoField& field) {
    if (field.number == 1) header.shard_count = field_size(field);
    if (field.number == 2) header.big_endian = field.integer == 1;
    if (field.number == kStampField) header.stamp = field.bytes;
  });
  return header;
}

std::string bundle_header_message(const BundleHeader& header) {
  const std::string version = proto_bytes(3, proto_integer(1, 1));
  return proto_integer(1, header.shard_count) + version +
         (header.stamp.empty() ? "" : proto_bytes(kStampField, header.stamp));
}

BundleEntry parse_bundle_entry(std::string_view message, const Location& path) {
  BundleEntry entry{.crc = unmask_crc(0)};
  for_each_field(message, path, [&](const ProtoField& field) {
    if (field.number == 1) entry.dtype = field.integer;
    if (field.number == 2) entry.shape = parse_shape(field.bytes, path);
    if (field.number == 3) entry.shard = field_size(field);
    if (field.number == 4) entry.offset_bytes = field_size(field);
    if (field.number == 5) entry.size_bytes = field_size(field);
    if (field.number == 6) entry.crc = unmask_crc(static_cast<uint32_t>(field.integer));
    if (field.number != 7) return;
    if (std::ssize(entry.slices) == kMaxTensors) fail_past_limit(path, kMaxTensors, "slices");
    entry.slices.push_back(parse_slice(field.bytes, path));
  });
  return entry;
}

std::string bundle_entry_message(const BundleEntry& entry) {
  std::string shape;
  for (const int64_t size : entry.shape) shape += proto_bytes(2, proto_integer(1, size));
  return proto_integer(1, entry.dtype) + proto_bytes(2, shape) + proto_integer(3, entry.shard) +
         proto_integer(4, entry.offset_bytes) + proto_integer(5, entry.size_bytes) +
         proto_fixed32(6, mask_crc(entry.crc));
}

std::string slice_key(std::string_view name, const Box& slice) {
  std::string key(1, '\0');
  for (const char c : name) {
    key += c;
    if (c == '\0' || c == '\xff') key += static_cast<char>(~c);
  }
  key += {'\0', '\1'};
  const auto rank = static_cast<char>(slice.start.size());
  key += rank == 0 ? std::string(1, '\0') : std::string{'\1', rank};
  for (size_t axis = 0; axis < slice.start.size(); ++axis) {
    append_ordered_number(key, slice.start[axis]);
    append_ordered_number(key, slice.size[axis]);
  }
  return key;
}

std::string shard_file_name(const std::string& prefix_name, int64_t shard, int64_t shard_count) {
  return fmt::format("{}.data-{:05}-of-{:05}", prefix_name, shard, shard_count);
}

std::optional<DType> dtype_from_tensorflow(uint64_t number) {
  for (const auto& [code, dtype] : kTensorflowDTypes) {
    if (code == number) return dtype;
  }
  return std::nullopt;
}

std::optional<uint64_t> tensorflow_dtype(DType dtype) {
  for (const auto& [code, held] : kTensorflowDTypes) {
    if (held == dtype) return code;
  }
  return std::nullopt;
}

}  // namespace regraft
