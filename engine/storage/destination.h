#pragma once

#include <string>
#include <vector>

#include "engine/platform/disk.h"

namespace regraft {

struct DestinationFile {
  std::string name;          // Relative to the folder.
  bool entry_point = false;  // Loaders start from it, so it goes first and comes last.
  bool replaceable = false;  // It may exist, even if the output may not.
};

// The files that make up one output.
struct Destination {
  Path folder;             // Empty for the current one.
  bool is_folder = false;  // The output is the folder itself, not some files in it.
  std::vector<DestinationFile> files;
  std::vector<std::string> obsolete{};  // Removed in the same step.
  bool replace = false;
};

// Throws BadInput if the output exists and is not to be replaced, if something that is no file is
// in its way, or if it lies inside a Hugging Face cache.
void check_destination(const Destination& destination);

}  // namespace regraft
