#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/io/destination.h"
#include "engine/io/open_file.h"

namespace regraft {

// A hidden, locked folder beside an output, in which its files are written before they are
// published together. Until then, destroying it leaves no trace.
class Staging {
 public:
  // Finishes or clears what a dead run left. Throws BadInput as check_destination does, and if a
  // live run is writing the same output.
  Staging(Destination destination, Disk& disk);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  // Throws OutsideFailure if the disk has less room.
  void check_free_space(int64_t size_bytes) const;
  // Where one of the destination's files waits.
  Path path_of(const std::string& name) const { return staging_ / "new" / name; }
  // Opens it for writing. It takes the permissions of the file that it will replace.
  OpenFile create(const std::string& name) const;
  // The caller has synced the files. After a throw, the output is as it was.
  void publish();

 private:
  void move_in(const Path& from, const Path& to) const;
  void swap_in() const;
  void clean_up();

  Disk& disk_;
  Path shown_folder_;
  Destination destination_;  // With its folder's real path.
  Path staging_;
  std::vector<Path> made_folders_;
  std::optional<OpenFile> lock_;
};

bool is_staging_folder(const Path& path);

// Finishes the publishing of runs that died at or beside `output`. Call it before opening a source
// that may be the output too.
void finish_interrupted_runs(const Path& output, Disk& disk = real_disk());

}  // namespace regraft
