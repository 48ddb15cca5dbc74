#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace regraft {

// A YAML file of this folder, built into the binary.
struct LibrarySet {
  std::string_view name;
  std::string_view text;
};

std::span<const LibrarySet> all_library_sets();
const LibrarySet* find_library_set(std::string_view name);
std::vector<std::string> library_set_names();

}  // namespace regraft
