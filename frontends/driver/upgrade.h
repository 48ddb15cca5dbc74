#pragma once

#include "frontends/driver/migration.h"

namespace regraft {

// The checkpoints at or under some paths, in natural order. Hidden names are passed over, and so
// are the files in which a trainer keeps its state beside a checkpoint.
struct CheckpointSearch {
  // With `finishes_runs`, a folder that an interrupted run left half replaced is made whole first.
  // Throws BadInput for a path that is absent or cannot be read.
  CheckpointSearch(const std::vector<Location>& paths, bool finishes_runs);

  std::vector<Location> checkpoints;
  std::vector<Location> backups;  // Passed over.

 private:
  void visit(const Location& path, const FileStatus& status);
  void search_folder(const Location& folder, bool is_checkpoint);

  bool finishes_runs_;
  std::set<std::string> entered_;  // Links may lead in a circle.
};

// The empty, hidden file beside a backup that tells a search to pass over it.
Location backup_marker(const Location& backup);

// Holds many checkpoints against one chain. Each gets a report, and none can fail another.
class Upgrader {
 public:
  // `request` names the chain, and has the options for every checkpoint. Throws a FatalError if
  // they are invalid. Its `at` holds only for a checkpoint whose place is not known.
  explicit Upgrader(Request request);

  // From headers alone.
  Report status(const Location& checkpoint);
  // In place. Unless `may_lose` or a backup is given, all that the old one held must stay within
  // reach.
  Report upgrade(const Location& checkpoint, bool may_lose,
                 const std::optional<std::string>& backup_suffix);

 private:
  Request request_;
  FileLoader loader_;
  Program chain_;
  Versions versions_;
};

// The status of each, read side by side.
std::vector<Report> statuses(const Request& request, std::span<const Location> checkpoints);

}  // namespace regraft
