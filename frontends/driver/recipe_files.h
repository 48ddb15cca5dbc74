#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/storage/storage.h"
#include "frontends/driver/file_loader.h"
#include "rules/history/history.h"

namespace regraft {

// What RECIPE stands for: the files of a chain, one file, or a library set.
struct ProgramFiles {
  std::string name;
  std::vector<Location> steps{};  // Empty for a library set.
  bool is_chain = false;
};

// Throws BadInput if there is no such recipe.
ProgramFiles find_program(const std::optional<Location>& recipe);

// Empty if a recipe is invalid.
std::optional<Program> parse_program(const ProgramFiles& files, FileLoader& loader,
                                     Diagnostics& diagnostics);

// Gives a job the sources of one of the recipe's `checks`, and whatever else of it the job lacks.
void fill_from_check(const Recipe& recipe, const Arguments& check, Job& job);

// The recipes at or under `paths`, broken ones included, and the folders named `migrations` that
// hold some, in natural order. Hidden folders and links to folders are not entered.
// Throws BadInput for a path that is absent or cannot be read.
std::vector<Location> find_recipes(std::span<const Location> paths);

}  // namespace regraft
