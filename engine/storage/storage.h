#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>

#include "engine/core/diagnostic.h"
#include "engine/storage/location.h"

namespace regraft {

// A callback that long operations call often. It may throw to cancel them.
using Poll = std::function<void()>;

// While this lives, its poll can cancel the thread's waits for a server.
class ThreadPoll {
 public:
  explicit ThreadPoll(Poll poll);
  ThreadPoll(const ThreadPoll&) = delete;
  ThreadPoll& operator=(const ThreadPoll&) = delete;
  ~ThreadPoll();
  static void check();

 private:
  Poll outer_;
};

inline constexpr int kMaxRequestsAtOnce = 32;
// Calls `body` with each index. For work that waits for a server, the calls run side by side. The
// error of the lowest index is thrown.
void for_each_index(size_t count, bool is_remote, const std::function<void(size_t)>& body);

struct ReadRange {
  int64_t offset_bytes = 0;
  std::span<std::byte> out;
};

// File systems that share data between files do so in blocks, mostly of this size.
inline constexpr int64_t kBlockBytes = 4096;

// A file that is read at offsets, from any thread. A range past its end throws BadInput, and an
// I/O error throws OutsideFailure.
class InputFile {
 public:
  struct Version {
    std::string content;  // Copies that kept their size and modification time share this.
    std::string file;     // Differs between copies, and after a rewrite that restored the time.
  };

  explicit InputFile(Location path) : path_(std::move(path)) {}
  virtual ~InputFile() = default;

  const Location& path() const { return path_; }
  virtual int64_t size_bytes() const = 0;
  // What it takes up where it lies, which in an archive may be less than its size.
  virtual int64_t packed_bytes() const { return size_bytes(); }
  virtual void read(int64_t offset_bytes, std::span<std::byte> out) const = 0;
  // Calls `on_read` for each range, in order, once it is filled. A storage with slow requests can
  // override this to merge neighbouring ranges and fetch them in parallel.
  virtual void read_ranges(std::span<const ReadRange> ranges,
                           const std::function<void(const ReadRange&)>& on_read) const;
  // Whether each read is a request to a server.
  virtual bool is_remote() const { return false; }
  // The file's version at the time when it was opened.
  virtual Version version() const { return {}; }
  // Throws BadInput if the file was written to since it was opened, or if it does not match a
  // checksum that its storage holds.
  virtual void check_unchanged() const {}

  // Throws BadInput if that is too much to hold in memory for a file that takes up so little.
  void check_inflation(int64_t held_bytes) const;
  // Checks the range against the file, and its inflation, before it allocates.
  std::string read_string(int64_t offset_bytes, int64_t count_bytes) const;
  std::string read_all() const { return read_string(0, size_bytes()); }

 protected:
  void check_range(int64_t offset_bytes, int64_t count_bytes) const;

 private:
  Location path_;
};

// A file that many threads write, each byte exactly once. Its functions throw OutsideFailure.
class OutputFile {
 public:
  virtual ~OutputFile() = default;
  virtual void write(int64_t offset_bytes, std::span<const std::byte> bytes) = 0;
  // Copies a range without reading it, if the storage can. Returns the bytes copied, possibly zero.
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
  bool replaceable = false;  // It may be overwritten even if `replace` is false.
};

// The files that make up one output.
struct Destination {
  Path folder;             // Empty for the current folder.
  bool is_folder = false;  // The output is the folder itself, not some files in it.
  std::vector<DestinationFile> files;
  std::vector<std::string> obsolete{};  // Old files to remove when the output is published.
  bool replace = false;
};

// An output that several processes write, and that may take several attempts.
struct SharedJob {
  std::string name;        // A job reuses the files that an earlier job of the same name finished.
  bool is_leader = false;  // The leader prepares and publishes the output. The others only write.
};

// An output that is being written. Its files are invisible until `publish`, and destroying it
// before then leaves no trace. Each storage does this in its own way: the local disk renames.
class PendingOutput {
 public:
  virtual ~PendingOutput() = default;
  // If so, bytes wait in memory until those around them have come, so every byte, zeros too, must
  // be written, and soon after its neighbours.
  virtual bool is_streamed() const { return false; }
  // Throws OutsideFailure if less than `size_bytes` is free.
  virtual void check_free_space(int64_t /*size_bytes*/) const {}
  // Opens one of the destination's files, keeping whatever was already written to it.
  virtual std::unique_ptr<OutputFile> open(const std::string& name, int64_t size_bytes) = 0;
  // Makes whole blocks of a file that is not yet open share their storage with those of `from`.
  // Returns false if the storage cannot.
  virtual bool clone(const std::string& /*name*/, int64_t /*offset_bytes*/,
                     const InputFile& /*from*/, int64_t /*from_offset_bytes*/,
                     int64_t /*count_bytes*/) {
    return false;
  }
  // The caller must have synced the files. If this throws, the old output is unchanged.
  virtual void publish() = 0;

  // The remaining functions are for shared jobs. Files marked as finished outlive this object.

  // Whether this process can see the output that the leader has prepared.
  virtual bool is_prepared() const = 0;
  // The caller must have synced the file. The leader reads `note` back with finished_note.
  virtual void mark_finished(const std::string& name, const std::string& note) = 0;
  // Returns nullopt unless the file is finished and has this size. A crash may truncate the note.
  virtual std::optional<std::string> finished_note(const std::string& name, int64_t size_bytes,
                                                   bool only_if_unmodified) const = 0;
  // Removes all other files and their markers.
  virtual void keep_only(const std::set<std::string>& names) = 0;
};

// A place that holds files. Every stat, listing, read and write of a user's files goes through it.
class Storage {
 public:
  virtual ~Storage() = default;
  virtual std::string url_of(const Path& path) const = 0;
  virtual bool is_remote() const { return false; }
  // The commit that all reads are pinned to, if there is one.
  virtual std::string revision() const { return {}; }
  // If this is the inside of an archive, that file.
  virtual std::optional<Location> archive() const { return std::nullopt; }
  // For streamed outputs: how much of a file of this size is sent at once. Else 0.
  virtual int64_t part_bytes(int64_t /*file_bytes*/) const { return 0; }
  virtual Path absolute_path(const Path& path) const { return path.lexically_normal(); }
  // Like absolute_path, but with links resolved.
  virtual Path real_path(const Path& path) const { return absolute_path(path); }
  // A path that cannot be inspected is reported as absent. A server that refuses throws BadInput.
  virtual FileStatus status(const Path& path) const = 0;
  // Returns the items sorted by name, each with its status, so that a walk needs only one request
  // per folder. Throws BadInput.
  virtual std::vector<FolderItem> list(const Path& folder) const = 0;
  // Throws BadInput, naming the path, if it is absent, unreadable or not a regular file.
  virtual std::shared_ptr<InputFile> open(const Location& location) = 0;

  // Throws BadInput if no output can go to this storage. It asks no server.
  virtual void check_is_writable(const Path& /*output*/) const {}
  // Throws BadInput if the output cannot go there, or exists and is not to be replaced.
  virtual void check_destination(const Destination& destination) const = 0;
  // Throws as check_destination does, and if another run is writing the same output.
  virtual std::unique_ptr<PendingOutput> begin_output(const Destination& destination,
                                                      const std::optional<SharedJob>& job) = 0;
  // Makes a durable copy of a file or a folder. Files that are about to be `replaced` may be
  // linked.
  virtual void duplicate(const Path& from, const Path& to, const std::set<Path>& replaced);
  // Returns a function that gives whatever is then at the path the modification time that it has
  // now.
  virtual std::function<void()> remember_time(const Path& /*path*/) {
    return [] {};
  }
  // Completes any publishing that a crashed run left half done at or beside `output`. Call this
  // before opening a source that may also be the output.
  virtual void finish_interrupted_runs(const Path& /*output*/) {}
};

std::shared_ptr<InputFile> memory_input(Location path, std::string content);
// Reads and decodes a whole text file. Throws BadInput.
std::shared_ptr<const TextFile> read_text_file(const Location& path);
// Writes a file atomically and durably, creating any missing folders.
void write_small_file(const Location& path, std::string_view content);
// For a rank of a job whose output another run now writes. Throws OutsideFailure.
[[noreturn]] void fail_taken_over(const std::string& folder);

}  // namespace regraft
