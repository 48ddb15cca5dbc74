#pragma once

#include <string_view>
#include <vector>

#include "engine/platform/disk.h"

namespace regraft {

// Whether anything exists at this path, even a broken link.
bool name_exists(const Path& path);
// A file's size and modification time, as text. Empty if there is no such file.
std::string version_of(const Path& path);
// The paths directly inside a folder. Empty if it cannot be read.
std::vector<Path> list_folder(const Path& folder);

// The next three functions throw OutsideFailure.

// Returns the folders that it created, outermost first. If it throws, it removes them again.
std::vector<Path> make_folders(Disk& disk, const Path& folder);
void sync_folder(Disk& disk, const Path& folder);
// Syncs a folder and those below it, but not their files.
void sync_folders_under(Disk& disk, const Path& folder);

// Does not follow links. Returns false if something could not be removed.
bool remove_tree(Disk& disk, const Path& path);

}  // namespace regraft
