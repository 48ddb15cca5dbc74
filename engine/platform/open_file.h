#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "engine/platform/disk.h"

namespace regraft {

// Throws OutsideFailure for errno: "cannot write out.pt: No space left on device".
[[noreturn]] void throw_system_failure(std::string_view verb, const Path& path);

// An open file descriptor. It retries partial reads and writes, and throws OutsideFailure.
class OpenFile {
 public:
  // Returns nullopt on failure, with errno set.
  static std::optional<OpenFile> try_open(Disk& disk, const Path& path, int flags);
  static OpenFile open(Disk& disk, const Path& path, int flags);
  // A nameless file in $TMPDIR, /var/tmp or /tmp. `contents` is what errors call it.
  static OpenFile open_temporary(std::string_view contents);
  // Takes ownership of an open descriptor.
  OpenFile(Disk& disk, Path path, int descriptor)
      : disk_(&disk), path_(std::move(path)), descriptor_(descriptor) {}

  OpenFile(OpenFile&& other) noexcept
      : disk_(other.disk_),
        path_(std::move(other.path_)),
        descriptor_(std::exchange(other.descriptor_, -1)) {}
  OpenFile& operator=(OpenFile&& other) noexcept;
  ~OpenFile();

  int descriptor() const { return descriptor_; }
  const Path& path() const { return path_; }
  // Sets the path that errors show, since a temporary file's name means nothing to the user.
  void set_display_path(Path path) { path_ = std::move(path); }

  // Returns false if the file ends before `out` is full.
  [[nodiscard]] bool read(int64_t offset_bytes, std::span<std::byte> out) const;
  void write(int64_t offset_bytes, std::span<const std::byte> bytes) const;
  void allocate(int64_t size_bytes) const;
  void sync() const;

 private:
  Disk* disk_;
  Path path_;
  int descriptor_;
};

}  // namespace regraft
