#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/storage/local/local_storage.h"

namespace regraft {

// Replaces several files of a folder so that no loader sees a mix of old and new. The old files
// move to STAGING/old, entry points first, and the new ones come from STAGING/new, entry points
// last. A journal in STAGING lets another process finish after a crash. Throws OutsideFailure.
class Swap {
 public:
  Swap(Disk& disk, Path staging, const Destination& destination);
  // Loads the swap that a crashed process began, if any. Throws BadInput if the folder has changed.
  static std::optional<Swap> resume(Disk& disk, const Path& staging);
  static bool has_journal(const Path& staging);

  void begin() const;
  // These complete or roll back the swap in `folder`, from whatever state it has reached.
  void forward(const Path& folder) const;
  void backward(const Path& folder) const;
  void end() const;

  const Path& folder() const { return folder_; }

 private:
  struct Item {
    std::string name;
    bool entry_point = false;
    bool written = false;  // False for an obsolete file, which is only removed.
    std::string old_version;
  };

  Swap(Disk& disk, Path staging) : disk_(&disk), staging_(std::move(staging)) {}
  bool is_moved_in(const Item& item) const;
  // Moves the chosen items that exist in `from`, and syncs the folders that changed.
  template <class Chosen>
  void move_items(const Path& from, const Path& to, bool entry_points, Chosen chosen) const;

  Disk* disk_;
  Path staging_;
  Path folder_;
  std::vector<Item> items_;
};

// Makes a swap atomic. A hard-linked copy of the finished folder takes the real folder's place
// while the files move. The real folder is then put back, since it may be some process's working
// directory. Returns false, with nothing changed, if the file system cannot do this.
bool try_atomic_swap(Disk& disk, const Path& staging, const Destination& destination,
                     const Swap& swap);

}  // namespace regraft
