#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/storage/checksum.h"

namespace regraft {

struct OutputFormat {
  std::string name;
  bool is_named = false;  // By the user, and not by an extension or the source.
  bool holds_entries = false;
  bool is_folder = false;
};

// A tensor's bytes in a file: dense, row-major, little-endian. A tensor may have several places.
struct Placement {
  TensorId tensor = 0;
  int64_t offset_bytes = 0;
};

struct Patch {
  int64_t offset_bytes = 0;
  std::string bytes;
};

struct FileLayout {
  std::string name;  // Relative to the layout's folder.
  int64_t size_bytes = 0;
  std::vector<Placement> placements{};  // In order of offset.
  // All other bytes that are not zero, given each tensor's checksum by TensorId. The patches'
  // places do not depend on the checksums. Those before a placement depend only on its checksum and
  // on the previous one's, and those after the last only on the file's own, so that a file can be
  // streamed.
  std::function<std::vector<Patch>(std::span<const uint32_t>)> framing{};
  std::optional<Location> copy_from{};  // A side file, in the place of placements and framing.
  // Loaders start from this file, so it is moved aside first and in last.
  bool entry_point = false;
  // Existing under this name is no reason to refuse the output: TensorFlow's state file.
  bool replaceable = false;
};

// What a format's writer returns: every output byte's place, known from shapes alone.
struct OutputLayout {
  Location folder;
  bool is_folder = false;  // The output is the folder itself, not some files in it.
  ChecksumKind checksum_kind = ChecksumKind::none;
  std::vector<FileLayout> files;
  std::vector<std::string> obsolete;    // The old output's index and shards, which go with it.
  std::vector<std::string> not_stored;  // What the format cannot hold: "entry optimizer".
};

}  // namespace regraft
