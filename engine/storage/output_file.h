#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "engine/storage/open_file.h"

namespace regraft {

// A file that many threads fill, each byte once. Long runs go past the page cache where the file
// system allows it: that is several times faster than dirtying pages and syncing them later.
class OutputFile {
 public:
  // `file` is open for writing at `path`.
  OutputFile(Disk& disk, const Path& path, OpenFile file);

  // A run can go direct only if its address and its offset agree modulo the page size.
  void write(int64_t offset_bytes, std::span<const std::byte> bytes);
  // `poll` is called between steps, and may throw to stop.
  void sync(int64_t size_bytes, const std::function<void()>& poll) const;

 private:
  // Returns how much was written, which may be nothing.
  int64_t write_direct(int64_t offset_bytes, std::span<const std::byte> bytes);

  Disk& disk_;
  OpenFile cached_;
  std::optional<OpenFile> direct_;
  std::atomic<bool> refuses_direct_ = false;
};

}  // namespace regraft
