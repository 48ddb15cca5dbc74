#pragma once

#include "engine/platform/open_file.h"
#include "engine/storage/storage.h"

namespace regraft {

class LocalStorage : public Storage {
 public:
  explicit LocalStorage(Disk& disk) : disk_(disk) {}

  std::string url_of(const Path& path) const override { return path; }
  Path absolute_path(const Path& path) const override;
  Path real_path(const Path& path) const override;
  FileStatus status(const Path& path) const override;
  std::vector<FolderItem> list(const Path& folder) const override;
  std::shared_ptr<InputFile> open(const Location& location) override;

  // It also refuses an output inside a Hugging Face cache.
  void check_destination(const Destination& destination) const override;
  std::unique_ptr<PendingOutput> begin_output(const Destination& destination,
                                              const std::optional<SharedJob>& job) override;
  void duplicate(const Path& from, const Path& to, const std::set<Path>& replaced) override;
  std::function<void()> remember_time(const Path& path) override;
  void finish_interrupted_runs(const Path& output) override;

 private:
  Disk& disk_;
};

// Wraps `file`, which must be open for writing at `path`, and have its full size.
std::unique_ptr<OutputFile> local_output_file(Disk& disk, const Path& path, OpenFile file,
                                              int64_t size_bytes);
// Returns the descriptor of a local file that is being kept open, or -1 for any other file.
int descriptor_of(const InputFile& file);

}  // namespace regraft
