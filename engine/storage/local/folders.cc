#include "engine/storage/local/folders.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <ranges>

#include "engine/platform/open_file.h"
#include "engine/storage/location.h"

namespace regraft {
namespace {

bool is_real_folder(const Path& path) {
  std::error_code ignored;
  return is_directory(symlink_status(path, ignored));
}

}  // namespace

bool name_exists(const Path& path) { return Location(path).exists(); }

std::string version_of(const Path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return {};
  return fmt::format("{} {}.{}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

std::vector<Path> list_folder(const Path& folder) {
  std::vector<Path> paths;
  for (const std::string& name : Location(folder).list_names()) paths.push_back(folder / name);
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
  } else if (errno != EACCES) {  // A write-only folder cannot be opened, so it cannot be synced.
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
