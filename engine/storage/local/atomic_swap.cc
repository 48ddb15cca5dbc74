#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "engine/core/errors.h"
#include "engine/storage/local/folders.h"
#include "engine/storage/local/swap.h"

namespace regraft {
namespace {

constexpr int kMaxHardLinks = 20'000;

class TreeLinker {
 public:
  explicit TreeLinker(Disk& disk) : disk_(disk) {}

  // Hard-links the files under `from` into `to`, skipping names that `to` already has.
  bool link_tree(const Path& from, const Path& to, const std::set<Path>& excluded) {
    struct stat status{};
    if (--links_left_ < 0 || ::lstat(from.c_str(), &status) != 0) return false;
    if (!S_ISDIR(status.st_mode)) {
      return excluded.contains(from) || name_exists(to) || disk_.link(from, to) == 0;
    }
    // Give up on a folder that we cannot fully access, since its entries would go missing.
    if (::access(from.c_str(), R_OK | W_OK | X_OK) != 0) return false;
    if (!name_exists(to) && disk_.make_folder(to) != 0) return false;
    if (::chmod(to.c_str(), status.st_mode & 07777) != 0) return false;
    for (const Path& inner : list_folder(from)) {
      if (!link_tree(inner, to / inner.filename(), excluded)) return false;
    }
    return true;
  }

 private:
  Disk& disk_;
  int links_left_ = kMaxHardLinks;
};

bool make_linked_copy(Disk& disk, const Destination& destination, const Path& new_files,
                      const Path& linked_copy) {
  std::set<Path> obsolete;
  for (const std::string& name : destination.obsolete) obsolete.insert(destination.folder / name);
  TreeLinker linker(disk);
  if (!linker.link_tree(new_files, linked_copy, {}) ||
      !linker.link_tree(destination.folder, linked_copy, obsolete)) {
    return false;
  }
  sync_folders_under(disk, linked_copy);
  return true;
}

}  // namespace

bool try_atomic_swap(Disk& disk, const Path& staging, const Destination& destination,
                     const Swap& swap) {
  const Path& folder = destination.folder;
  const Path aside = staging / "aside";
  const auto exchange = [&] { return disk.rename(aside, folder, Disk::Rename::exchange) == 0; };
  if (!make_linked_copy(disk, destination, staging / "new", aside) || !exchange()) return false;

  // From here on the output is complete, so a crash at any point needs no repair.
  bool is_restored = false;
  try {
    sync_folder(disk, folder.parent_path());
    swap.forward(aside);
    is_restored = exchange();
    sync_folder(disk, folder.parent_path());
  } catch (const OutsideFailure&) {
    if (!is_restored || exchange()) {
      swap.backward(aside);
      exchange();
    }
    throw;
  }
  // Another program may have written into the copy while that had the folder's name.
  TreeLinker(disk).link_tree(aside, folder, {});
  return true;
}

}  // namespace regraft
