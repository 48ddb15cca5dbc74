#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/platform/system.h"

namespace regraft {

// The system calls that move bytes or change a folder. As in POSIX, each fails with -1 and errno.
// Tests override them to inject failures.
class Disk {
 public:
  enum class Rename : uint8_t { replace, exchange };

  virtual ~Disk() = default;
  virtual int open(const Path& path, int flags);
  virtual int64_t read(int descriptor, int64_t offset_bytes, std::span<std::byte> out);
  virtual int64_t write(int descriptor, int64_t offset_bytes, std::span<const std::byte> bytes);
  // Copies a range to the same offset of another file, inside the kernel.
  virtual int64_t copy(int from, int to, int64_t offset_bytes, int64_t count_bytes);
  virtual int clone(int from, int64_t from_offset_bytes, int to, int64_t to_offset_bytes,
                    int64_t count_bytes);
  virtual int allocate(int descriptor, int64_t size_bytes);
  virtual int flush(int descriptor, int64_t offset_bytes, int64_t count_bytes);
  virtual int sync(int descriptor);
  virtual int rename(const Path& from, const Path& to, Rename mode);
  virtual int link(const Path& from, const Path& to);
  virtual int make_folder(const Path& path);
  virtual int remove(const Path& path);  // Removes a file, a link or an empty folder.
  virtual int64_t free_bytes(const Path& folder);

  // Input files may keep a quarter of the descriptor limit open. Returns false once that is used.
  bool reserve_descriptor();
  void release_descriptor() { --reserved_descriptors_; }

 private:
  std::atomic<int> reserved_descriptors_ = 0;
};

Disk& real_disk();

}  // namespace regraft
