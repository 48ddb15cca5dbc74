#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/stored.h"

namespace regraft::hdf5 {

struct Filter {
  int64_t id = 0;
  int64_t value = 0;  // For shuffling, the size of an element.
};

struct StoredChunk {
  int64_t index = 0;  // Its row-major place among the dataset's chunks.
  int64_t offset_bytes = 0;
  int64_t size_bytes = 0;
  uint32_t skipped_filters = 0;  // A bit for each.
};

// Its values are at `offset_bytes`, or in `content`, or else in chunks.
struct Dataset {
  TensorInfo info;
  bool big_endian = false;
  std::optional<int64_t> offset_bytes;
  std::optional<std::string> content;
  Shape chunk_shape;
  std::vector<Filter> filters;      // In the order in which they were applied.
  std::vector<StoredChunk> chunks;  // Sorted by index.
  std::string fill;                 // Each element of a chunk that was never written.
};

// The attributes that Keras writes. A single text is a list of one.
using Attributes = std::map<std::string, std::vector<std::string>>;

// Paths have no leading slash, so the root group's is empty. Every range lies within the file.
struct Listing {
  std::map<std::string, Attributes> groups;
  std::map<std::string, Dataset> datasets;
  std::vector<std::string> notes;
};

// Sends bytes to the lister, and returns its next line. Empty if it has ended.
//
// The lister is first sent the file's size as a line. From then on it sends one JSON object a line.
// `read` is answered with those bytes of the file, and any other with one byte.
using Exchange = std::function<std::optional<std::string>(std::string_view)>;

// Lists the HDF5 file that a record holds, with offsets that count from the record's start. Nothing
// that the lister says is trusted. Throws BadInput.
Listing list_contents(const Record& whole, const Exchange& lister);

[[noreturn]] void fail_damaged_hdf5(const Location& path, std::string_view what);

}  // namespace regraft::hdf5
