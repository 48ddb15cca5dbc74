#include <fcntl.h>
#include <fmt/format.h>

#include "engine/core/errors.h"
#include "engine/storage/local/folders.h"
#include "engine/storage/local/local_storage.h"

namespace regraft {
namespace {

namespace fs = std::filesystem;

// A file that stays is copied, since whatever writes to it later would change a link too.
void duplicate_item(Disk& disk, const Path& from, const Path& to, const std::set<Path>& replaced) {
  if (fs::is_symlink(from)) return fs::copy_symlink(from, to);
  if (fs::is_directory(from)) {
    fs::create_directory(to, from);
    for (const auto& item : fs::directory_iterator(from))
      duplicate_item(disk, item, to / item.path().filename(), replaced);
    sync_folder(disk, to);
  } else {
    std::error_code cannot_link;
    if (replaced.contains(from)) fs::create_hard_link(from, to, cannot_link);
    if (replaced.contains(from) && !cannot_link) return;
    fs::copy_file(from, to);
    OpenFile::open(disk, to, O_RDONLY).sync();
  }
  fs::last_write_time(to, fs::last_write_time(from));
}

}  // namespace

void LocalStorage::duplicate(const Path& from, const Path& to, const std::set<Path>& replaced) {
  const Path partial = to.parent_path() / fmt::format(".{}.regraft-copy", to.filename().string());
  try {
    remove_tree(disk_, partial);
    duplicate_item(disk_, from, partial, replaced);
    fs::rename(partial, to);
  } catch (const std::exception& error) {
    remove_tree(disk_, partial);
    throw OutsideFailure(
        fmt::format("cannot copy {} to {}: {}", from.string(), to.string(), error.what()));
  }
  sync_folder(disk_, to.parent_path());
}

std::function<void()> LocalStorage::remember_time(const Path& path) {
  std::error_code error;
  const fs::file_time_type time = fs::last_write_time(path, error);
  return [path, time, error]() mutable {
    if (!error) fs::last_write_time(path, time, error);
  };
}

}  // namespace regraft
