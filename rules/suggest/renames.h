#pragma once

#include <vector>

#include "rules/suggest/rename_rule.h"

namespace regraft::suggest {

struct Renaming {
  Name now;
  Name wanted;
};

struct FoundRename {
  RenameRule rule;
  std::vector<size_t> touched;  // Indices of the renamings.
};

// A short list of rules that, one after another, give each name its wanted form with no collision.
// Names must differ from each other, on both sides.
std::vector<FoundRename> find_renames(std::vector<Renaming> renamings);

}  // namespace regraft::suggest
