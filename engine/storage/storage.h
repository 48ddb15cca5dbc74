#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>

#include "engine/core/diagnostic.h"
#include "engine/storage/location.h"

namespace regraft {

// Called often during long work. It may throw to stop that.
using Poll = std::function<void()>;

struct ReadRange {
  int64_t offset_bytes = 0;
  std::span<std::byte> out;
};

// A file that is read at offsets, from any thread. A range past its end throws BadInput, and an
// I/O error throws OutsideFailure.
class InputFile {
 public:
  struct Version {
    std::string content;  // Equal for copies that kept their size and time.
    std::string file;     // Differs for each copy, and after a rewrite that put the time back.
  };

  explicit InputFile(Location path) : path_(std::move(path)) {}
  virtual ~InputFile() = default;

  const Location& path() const { return path_; }
  virtual int64_t size_bytes() const = 0;
  virtual void read(int64_t offset_bytes, std::span<std::byte> out) const = 0;
  // Calls `on_read` for each range, in order, once it is filled. A storage whose requests are slow
  // overrides this, to merge neighbouring ranges and to fetch them side by side.
  virtual void read_ranges(std::span<const ReadRange> ranges,
                           const std::function<void(const ReadRange&)>& on_read) const;
  // As it was when the file was opened.
  virtual Version version() const { return {}; }
  // Throws BadInput if the file was written to since it was opened.
  virtual void check_unchanged() const {}

  // Checks the range against the file before it allocates.
  std::string read_string(int64_t offset_bytes, int64_t count_bytes) const;
  std::string read_all() const { return read_string(0, size_bytes()); }

 protected:
  void check_range(int64_t offset_bytes, int64_t count_bytes) const;

 private:
  Location path_;
};

// A file that many threads fill, each byte once. Its functions throw OutsideFailure.
class OutputFile {
 public:
  virtual ~OutputFile() = default;
  virtual void write(int64_t offset_bytes, std::span<const std::byte> bytes) = 0;
  // Copies a range without reading it, if the storage can. Returns how much, which may be nothing.
  virtual int64_t copy(const InputFile& /*from*/, int64_t /*offset_bytes*/,
                       int64_t /*count_bytes*/) {
    return 0;
  }
  // Makes what was written durable.
  virtual void sync(const Poll& poll) = 0;
};

struct DestinationFile {
  std::string name;          // Relative to the folder.
  bool entry_point = false;  // Loaders start from it, so it is removed first and added last.
  bool replaceable = false;  // It may exist, even if the output may not.
};

// The files that make up one output.
struct Destination {
  Path folder;             // Empty for the current one.
  bool is_folder = false;  // The output is the folder itself, not some files in it.
  std::vector<DestinationFile> files;
  std::vector<std::string> obsolete{};  // Removed in the same step.
  bool replace = false;
};

// An output that several processes write, and that may take several attempts.
struct SharedJob {
  std::string name;    // Files that a job of this name has finished are kept.
  bool leads = false;  // One process prepares and publishes the output. The others only write.
};

// An output while it is written. Nobody sees its files until `publish`, and destroying it before
// then leaves no trace. How that is done is up to the storage: the local disk renames.
class PendingOutput {
 public:
  virtual ~PendingOutput() = default;
  // Throws OutsideFailure if there is less room.
  virtual void check_free_space(int64_t /*size_bytes*/) const {}
  // Opens one of the destination's files. What was written to it before stays.
  virtual std::unique_ptr<OutputFile> open(const std::string& name, int64_t size_bytes) = 0;
  // The caller has synced the files. After a throw, the output is as it was.
  virtual void publish() = 0;

  // The rest is for a shared job. Files that are marked as finished outlive this object.

  // Whether this process sees what the leader has prepared.
  virtual bool is_prepared() const = 0;
  // The caller has synced the file. `note` is for the leader.
  virtual void mark_finished(const std::string& name, const std::string& note) = 0;
  // Empty unless the file is marked and has this size. A note may be cut short.
  virtual std::optional<std::string> note_of(const std::string& name, int64_t size_bytes,
                                             bool only_if_untouched) const = 0;
  // Removes all other files and their marks.
  virtual void keep_only(const std::set<std::string>& names) = 0;
};

// Where files lie. Every stat, listing, read and publication of a user's files goes through this.
class Storage {
 public:
  virtual ~Storage() = default;
  virtual std::string url_of(const Path& path) const = 0;
  virtual Path absolute_path(const Path& path) const { return path.lexically_normal(); }
  // Also with links followed.
  virtual Path real_path(const Path& path) const { return absolute_path(path); }
  // What cannot be looked at is absent.
  virtual FileStatus status(const Path& path) const = 0;
  // Sorted by name. It gives each item's status, so that a walk takes one request a folder.
  // Throws BadInput.
  virtual std::vector<FolderItem> list(const Path& folder) const = 0;
  // Throws BadInput, naming the path, if it is absent, unreadable or no regular file.
  virtual std::shared_ptr<InputFile> open(const Location& location) = 0;

  // Throws BadInput if the output cannot go there, or exists and is not to be replaced.
  virtual void check_destination(const Destination& destination) const = 0;
  // Throws as check_destination does, and if another run is writing the same output.
  virtual std::unique_ptr<PendingOutput> begin_output(const Destination& destination,
                                                      const std::optional<SharedJob>& job) = 0;
  // Finishes the publishing of runs that died at or beside `output`. Call it before opening a
  // source that may be the output too.
  virtual void finish_interrupted_runs(const Path& /*output*/) {}
};

std::shared_ptr<InputFile> memory_input(Location path, std::string content);
// A whole text file, decoded. Throws BadInput.
std::shared_ptr<const TextFile> read_text_file(const Location& path);
// Atomic and durable. Missing folders are made.
void write_small_file(const Location& path, std::string_view content);

}  // namespace regraft
