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

// A range of bytes that has one checksum, such as a zip member, a storage or a tensor.
struct Record {
  std::shared_ptr<InputFile> file;
  std::string name;  // This is shown in error messages.
  int64_t offset_bytes = 0;
  int64_t size_bytes = 0;                   // The size after inflating.
  std::optional<int64_t> deflated_bytes{};  // Set if the file holds a raw deflate stream.
  ChecksumKind checksum_kind = ChecksumKind::none;
  uint32_t checksum = 0;  // The unmasked CRC of the inflated bytes.
};

// Where a box of a tensor lies in a record.
struct Chunk {
  Box box;
  int32_t record = 0;
  int64_t offset_bytes = 0;  // Where the box's first element is within the record.
  Shape strides;             // They count elements, and are never negative.
  bool big_endian = false;
  bool conjugated = false;  // PyTorch's lazy conj and neg flags, which are applied on reading.
  bool negated = false;
};

// What a format's reader returns: offsets, not data. The reader has checked that every chunk lies
// within its record and every record within its file, and that each tensor's chunks tile it.
struct StoredCheckpoint {
  Checkpoint checkpoint;
  std::vector<Record> records;
  std::vector<std::vector<Chunk>> chunks;  // Indexed by TensorId. Empty if there is no data.
};

std::unique_ptr<Source> make_source(StoredCheckpoint stored);

// Reads are at most this long, so that the bytes are still in the CPU's cache for the checksum.
inline constexpr int64_t kReadStepBytes = int64_t{512} << 10;
// Fills a batch of ranges. Their offsets count from the start of the file.
using ReadRanges = std::function<void(std::span<const ReadRange>)>;

// Reads the values of `part`, a box of the tensor that lies within the chunk. Strides are in bytes.
void read_chunk(const Chunk& chunk, int64_t record_offset_bytes, DType dtype, const Box& part,
                const ReadRanges& read, std::byte* out, const Shape& out_strides);

}  // namespace regraft
