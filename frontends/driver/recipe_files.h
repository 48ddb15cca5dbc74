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
  std::optional<Location> first_version{};  // The description in a chain that has no step yet.
};

inline constexpr const char* kChainFolder = "migrations";

// Whether a file in a chain's folder is meant as a step. Throws if it may be, and does not parse.
bool is_step(const Location& path);
// It may hold nothing.
ProgramFiles chain_in(const Location& folder);
// Throws a FatalError, with the first mistake.
Program parse_chain(const Location& folder, FileLoader& loader);

// Throws BadInput if there is no such recipe.
ProgramFiles find_program(const std::optional<Location>& recipe);

// Empty if a recipe is invalid.
std::optional<Program> parse_program(const ProgramFiles& files, FileLoader& loader,
                                     Diagnostics& diagnostics);

// Gives a job the sources of one of the recipe's `checks`, and whatever else of it the job lacks.
void fill_from_check(const Recipe& recipe, const Arguments& check, Job& job);

// The recipes at or under `paths`, broken ones included, and the chains that hold some, which are
// `chain` and any folder named `migrations`, in natural order. Hidden folders and links to folders
// are not entered. Throws BadInput for a path that is absent or cannot be read.
std::vector<Location> find_recipes(std::span<const Location> paths,
                                   const Location& chain = kChainFolder);
bool is_chain_folder(const Location& folder, const Location& chain);

}  // namespace regraft
