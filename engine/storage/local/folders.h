#pragma once

#include <string_view>
#include <vector>

#include "engine/platform/disk.h"

namespace regraft {

// Whether anything has this name. A broken link counts.
bool name_exists(const Path& path);
// Its size and time. Empty if there is no such file.
std::string version_of(const Path& path);
// What a folder holds directly; nothing if it cannot be read.
std::vector<Path> list_folder(const Path& folder);

// These throw OutsideFailure.

// Returns the folders that were missing, outermost first. After a throw none of them is left.
std::vector<Path> make_folders(Disk& disk, const Path& folder);
void sync_folder(Disk& disk, const Path& folder);
// Syncs a folder and those below it, but not their files.
void sync_folders_under(Disk& disk, const Path& folder);

// Follows no links. False if something is left.
bool remove_tree(Disk& disk, const Path& path);

}  // namespace regraft
