#include "rules/library/library.h"

#include <algorithm>
#include <array>

namespace regraft {

std::span<const LibrarySet> all_library_sets() {
  static constexpr std::array kSets = {
#include "library_sets.inc"  // Made by cmake/Library.cmake.
  };
  return kSets;
}

const LibrarySet* find_library_set(std::string_view name) {
  const std::span<const LibrarySet> sets = all_library_sets();
  const auto found = std::ranges::find(sets, name, &LibrarySet::name);
  return found == sets.end() ? nullptr : &*found;
}

std::vector<std::string> library_set_names() {
  std::vector<std::string> names;
  for (const LibrarySet& set : all_library_sets()) names.emplace_back(set.name);
  return names;
}

}  // namespace regraft
