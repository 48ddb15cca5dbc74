#pragma once

#include "frontends/driver/recipe_files.h"

namespace regraft {

struct CheckOptions {
  bool strict = false;
  Location chain = kChainFolder;
};

// Validates one recipe or chain and dry-runs it on its `like` and its `checks`: a report for each.
std::vector<Report> check_recipe(const Location& recipe, const CheckOptions& options);

// The same, but only the reports that fail or that differ from those in `base`, which holds the
// same paths at another revision. It also warns of edits to a chain that checkpoints would not
// survive.
std::vector<Report> check_changes(const Location& recipe, const std::shared_ptr<Storage>& base,
                                  const CheckOptions& options);

// The files of the current folder's git repository at a revision, by their usual paths. Throws
// BadInput.
std::shared_ptr<Storage> git_revision(const std::string& revision);

}  // namespace regraft
