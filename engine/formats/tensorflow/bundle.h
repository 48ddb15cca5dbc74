#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/checkpoint/checkpoint.h"

namespace regraft {

// The messages in the index of a tensor bundle. Parsing throws BadInput, naming `path`.

struct BundleHeader {
  int64_t shard_count = 0;
  bool big_endian = false;
  std::string stamp{};
};
BundleHeader parse_bundle_header(std::string_view message, const Location& path);
std::string bundle_header_message(const BundleHeader& header);

struct BundleEntry {
  uint64_t dtype = 0;  // A value of TensorFlow's DataType enum.
  Shape shape{};
  int64_t shard = 0;
  int64_t offset_bytes = 0;
  int64_t size_bytes = 0;
  uint32_t crc = 0;  // Unmasked.
  // The parts of a partitioned variable, which has no data itself. Size -1 means the whole axis.
  std::vector<Box> slices{};
};
BundleEntry parse_bundle_entry(std::string_view message, const Location& path);
// The message's size does not depend on the checksum, so it can be laid out before that is known.
std::string bundle_entry_message(const BundleEntry& entry);

// The key of one part of a partitioned variable. Unlike any name, it starts with a zero byte.
std::string slice_key(std::string_view name, const Box& slice);
std::string shard_file_name(const std::string& prefix_name, int64_t shard, int64_t shard_count);

inline constexpr uint64_t kTensorflowString = 7;
std::optional<DType> dtype_from_tensorflow(uint64_t number);
std::optional<uint64_t> tensorflow_dtype(DType dtype);

}  // namespace regraft
