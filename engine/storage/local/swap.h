#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/storage/local/local_storage.h"

namespace regraft {

// Replaces several files of a folder. Old ones move to STAGING/old, entry points first; then new
// ones come from STAGING/new, entry points last. So no loader meets a mix, and no byte is lost.
// A journal in STAGING lets another process take over at any point. Throws OutsideFailure.
class Swap {
 public:
  Swap(Disk& disk, Path staging, const Destination& destination);
  // The swap that a dead process had begun, if any. Throws BadInput if the folder has changed
  // since.
  static std::optional<Swap> resume(Disk& disk, const Path& staging);
  static bool is_begun(const Path& staging);

  void begin() const;
  // Both do whatever is left to do, in `folder`.
  void forward(const Path& folder) const;
  void backward(const Path& folder) const;
  void end() const;

  const Path& folder() const { return folder_; }

 private:
  struct Item {
    std::string name;
    bool entry_point = false;
    bool written = false;  // Else it is only removed.
    std::string old_version;
  };

  Swap(Disk& disk, Path staging) : disk_(&disk), staging_(std::move(staging)) {}
  bool is_moved_in(const Item& item) const;
  // Moves the chosen items that `from` has, and syncs.
  template <class Chosen>
  void move_items(const Path& from, const Path& to, bool entry_points, Chosen chosen) const;

  Disk* disk_;
  Path staging_;
  Path folder_;
  std::vector<Item> items_;
};

// Makes a swap in a folder atomic. A finished likeness of the folder, made of hard links, takes its
// place while the files move. The real one then returns, since shells and jobs may be inside it.
// False, with nothing changed, where the file system cannot do that.
bool swap_behind_stand_in(Disk& disk, const Path& staging, const Destination& destination,
                          const Swap& swap);

}  // namespace regraft
