#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/source.h"
#include "engine/storage/checksum.h"
#include "engine/storage/storage.h"

namespace regraft {

// A run of bytes that has one checksum: a zip member, a storage, a tensor.
struct Record {
  std::shared_ptr<InputFile> file;
  std::string name;  // For messages.
  int64_t offset_bytes = 0;
  int64_t size_bytes = 0;                   // Once inflated.
  std::optional<int64_t> deflated_bytes{};  // Set if the file holds a raw deflate stream.
  ChecksumKind checksum_kind = ChecksumKind::none;
  uint32_t checksum = 0;  // Unmasked, of the inflated bytes.
};

// Where a box of a tensor lies in a record.
struct Chunk {
  Box box;
  int32_t record = 0;
  int64_t offset_bytes = 0;  // Of the box's first element, within the record.
  Shape strides;             // In elements. None is negative.
  bool big_endian = false;
  bool conjugated = false;  // PyTorch's lazy flags: the stored bytes are not the values.
  bool negated = false;
};

// What a format's reader returns: offsets, not data. It has checked that every chunk lies within
// its record, every record within its file, and that a tensor's chunks tile it.
struct StoredCheckpoint {
  Checkpoint checkpoint;
  std::vector<Record> records;
  std::vector<std::vector<Chunk>> chunks;  // By TensorId. Empty without data.
};

std::unique_ptr<Source> make_source(StoredCheckpoint stored);

// Ranges are at most this long, so that they are still in the CPU's cache for their checksum.
inline constexpr int64_t kReadStepBytes = int64_t{512} << 10;
// Fills a batch of ranges. Their offsets count from the start of the file.
using ReadRanges = std::function<void(std::span<const ReadRange>)>;

// Reads the values of `part`, a box of the tensor that lies within the chunk. Strides are in bytes.
void read_chunk(const Chunk& chunk, int64_t record_offset_bytes, DType dtype, const Box& part,
                const ReadRanges& read, std::byte* out, const Shape& out_strides);

}  // namespace regraft
