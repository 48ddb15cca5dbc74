#pragma once

#include <span>
#include <vector>

#include "engine/storage/storage.h"

namespace regraft {

// The recipes at or under `paths`, broken ones included, and the folders named `migrations` that
// hold some, in natural order. Hidden folders and links to folders are not entered.
// Throws BadInput for a path that is absent or cannot be read.
std::vector<Location> find_recipes(std::span<const Location> paths);

}  // namespace regraft
