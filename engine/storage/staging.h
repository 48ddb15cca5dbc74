#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/storage/destination.h"
#include "engine/storage/open_file.h"

namespace regraft {

// An output that several processes write, and that may take several attempts.
struct SharedJob {
  std::string name;    // What a job of this name has left in the staging folder is kept.
  bool leads = false;  // One process makes, locks and publishes the folder. The rest only write.
};

// A hidden, locked folder beside an output, in which its files are written before they are
// published together. Until then, destroying it leaves no trace.
class Staging {
 public:
  // Finishes or clears what a dead run left. Throws BadInput as check_destination does, and if a
  // live run is writing the same output.
  Staging(const Destination& destination, Disk& disk, std::optional<SharedJob> job = {});
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  // Throws OutsideFailure if the disk has less room.
  void check_free_space(int64_t size_bytes) const;
  // Where one of the destination's files waits.
  Path path_of(const std::string& name) const { return staging_ / "new" / name; }
  // For a shared job's own records. While that holds any, the staging folder outlives this.
  Path job_folder() const { return staging_ / ("job-" + job_.value_or(SharedJob{}).name); }
  // Opens it for writing. It takes the permissions of the file that it will replace.
  OpenFile create(const std::string& name) const;
  // The caller has synced the files. After a throw, the output is as it was.
  void publish();

 private:
  void make_ready() const;
  void move_in(const Path& from, const Path& to) const;
  void swap_in() const;
  void clean_up();

  Disk& disk_;
  Path shown_folder_;
  Destination destination_;  // With its folder's real path.
  Path staging_;
  std::optional<SharedJob> job_;
  std::vector<Path> made_folders_;
  std::optional<OpenFile> lock_;
};

bool is_staging_folder(const Path& path);

// Finishes the publishing of runs that died at or beside `output`. Call it before opening a source
// that may be the output too.
void finish_interrupted_runs(const Path& output, Disk& disk = real_disk());

}  // namespace regraft
