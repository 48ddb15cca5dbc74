#pragma once

#include "engine/storage/local/local_storage.h"

namespace regraft {

// A hidden, locked folder beside an output. The output's files are written there, and then renamed
// into place together.
class Staging : public PendingOutput {
 public:
  // Finishes or cleans up whatever a crashed run left behind.
  Staging(const Destination& destination, Disk& disk, std::optional<SharedJob> job);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() override { clean_up(); }

  void check_free_space(int64_t size_bytes) const override;
  // The file takes the permissions of the one that it will replace.
  std::unique_ptr<OutputFile> open(const std::string& name, int64_t size_bytes) override;
  bool clone(const std::string& name, int64_t offset_bytes, const InputFile& from,
             int64_t from_offset_bytes, int64_t count_bytes) override;
  void publish() override;

  bool is_prepared() const override;
  void mark_finished(const std::string& name, const std::string& note) override;
  std::optional<std::string> finished_note(const std::string& name, int64_t size_bytes,
                                           bool only_if_unmodified) const override;
  void keep_only(const std::set<std::string>& names) override;

 private:
  Path path_of(const std::string& name) const { return staging_ / "new" / name; }
  // Holds a marker for each finished file. The staging folder is kept while any marker exists.
  Path job_folder() const { return staging_ / ("job-" + job_.value_or(SharedJob{}).name); }
  OpenFile open_file(const std::string& name) const;
  void check_not_taken_over() const;
  void prepare_folders() const;
  void move_in(const Path& from, const Path& to) const;
  void swap_in() const;
  void clean_up();

  Disk& disk_;
  LocalStorage storage_;
  Path display_folder_;
  Destination destination_;  // Its folder has been resolved to a real path.
  Path staging_;
  std::optional<SharedJob> job_;
  std::vector<Path> made_folders_;
  std::optional<OpenFile> lock_;
  std::set<std::string> with_clones_;
};

bool is_staging_folder(const Path& path);

}  // namespace regraft
