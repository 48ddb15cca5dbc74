#pragma once

#include <string>
#include <variant>
#include <vector>

#include "engine/checkpoint/checkpoint.h"

namespace regraft {

// A range of a data file, which is a whole torch zip.
struct DcpPiece {
  Box box;  // Of a tensor's chunk.
  std::string file{};
  int64_t offset_bytes = 0;
  int64_t size_bytes = 0;
};

// A map's key, or a list's index.
using DcpStep = std::variant<std::string, int64_t>;

// A leaf of the state dict: a tensor in chunks, or any other value in one piece.
struct DcpItem {
  std::string key;  // The path, joined by dots.
  std::vector<DcpStep> path{};
  std::optional<TensorInfo> tensor{};
  std::vector<DcpPiece> pieces{};
};

struct DcpMetadata {
  std::vector<DcpItem> items;
  Stamp stamp;
  bool is_flattened = true;  // If not, it records no paths.
  std::string attributes{};  // Those that PyTorch does not know, as a pickled dict. Or empty.
};

// Throws BadInput.
DcpMetadata read_dcp_metadata(const InputFile& file);
std::string dcp_metadata_pickle(const DcpMetadata& metadata);

}  // namespace regraft
