#include "engine/checkpoint/checkpoint.h"

#include <algorithm>

namespace regraft {

const SideFile* Checkpoint::side_file(std::string_view name) const {
  const auto found = std::ranges::find(side_files, name, &SideFile::name);
  return found == side_files.end() ? nullptr : &*found;
}

}  // namespace regraft
