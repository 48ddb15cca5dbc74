#include "engine/storage/folders.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <ranges>

#include "engine/storage/open_file.h"

namespace regraft {
namespace {

bool is_real_folder(const Path& path) {
  std::error_code ignored;
  return is_directory(symlink_status(path, ignored));
}

}  // namespace

bool name_exists(const Path& path) {
  std::error_code ignored;
  return exists(symlink_status(path, ignored));
}

bool stays_inside(std::string_view name) {
  const Path path(name);
  return path.is_relative() && path.has_filename() && path.filename() != "." &&
         name.find('\0') == std::string_view::npos &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

std::vector<Path> list_folder(const Path& folder) {
  std::vector<Path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<Path> make_folders(Disk& disk, const Path& folder) {
  std::vector<Path> made;
  Path path;
  for (const Path& part : folder) {
    path /= part;
    if (name_exists(path)) continue;
    if (disk.make_folder(path) == 0) {
      made.push_back(path);
    } else if (const int error = errno; error != EEXIST) {
      for (const Path& undone : std::views::reverse(made)) disk.remove(undone);
      errno = error;
      throw_system_failure("make the folder", path);
    }
  }
  return made;
}

void sync_folder(Disk& disk, const Path& folder) {
  const std::optional<OpenFile> file = OpenFile::try_open(disk, folder, O_RDONLY | O_DIRECTORY);
  if (file) {
    file->sync();
  } else if (errno != EACCES) {  // A drop box may be written to, but not opened.
    throw_system_failure("sync", folder);
  }
}

void sync_folders_under(Disk& disk, const Path& folder) {
  for (const Path& path : list_folder(folder)) {
    if (is_real_folder(path)) sync_folders_under(disk, path);
  }
  sync_folder(disk, folder);
}

bool remove_tree(Disk& disk, const Path& path) {
  if (is_real_folder(path)) {
    for (const Path& inner : list_folder(path)) remove_tree(disk, inner);
  }
  return !name_exists(path) || disk.remove(path) == 0;
}

}  // namespace regraft
