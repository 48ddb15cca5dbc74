#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "engine/storage/local/local_storage.h"

namespace regraft {
namespace {

constexpr int64_t kMinDirectBytes = int64_t{256} << 10;
constexpr int64_t kDirectAlignmentBytes = 4096;

// Large writes bypass the page cache where the file system allows it. That is several times faster
// than dirtying pages and syncing them later.
class LocalOutputFile : public OutputFile {
 public:
  LocalOutputFile(Disk& disk, const Path& path, OpenFile file, int64_t size_bytes)
      : disk_(disk), size_bytes_(size_bytes), cached_(std::move(file)) {
    if (const int flag = platform::direct_io_flag(); flag != 0 && size_bytes >= kMinDirectBytes) {
      direct_ = OpenFile::try_open(disk, path, O_WRONLY | flag);
    }
    direct_unsupported_ = !direct_;
  }

  // Direct I/O needs the memory address and the file offset to agree modulo the page size.
  void write(int64_t offset_bytes, std::span<const std::byte> bytes) override {
    const auto address = reinterpret_cast<intptr_t>(bytes.data());
    if (std::ssize(bytes) >= kMinDirectBytes && !direct_unsupported_ &&
        (address - offset_bytes) % kDirectAlignmentBytes == 0) {
      // Only whole pages are written directly, so that no page is written both ways.
      const int64_t page_bytes = ::sysconf(_SC_PAGESIZE);
      const int64_t head_bytes = (page_bytes - (offset_bytes % page_bytes)) % page_bytes;
      const int64_t middle_bytes = (std::ssize(bytes) - head_bytes) / page_bytes * page_bytes;
      const int64_t done_bytes = head_bytes + write_direct(offset_bytes + head_bytes,
                                                           bytes.subspan(head_bytes, middle_bytes));
      cached_.write(offset_bytes, bytes.first(head_bytes));
      offset_bytes += done_bytes;
      bytes = bytes.subspan(done_bytes);
    }
    cached_.write(offset_bytes, bytes);
  }

  // Errors are ignored here. The caller falls back to read and write, which report the cause.
  int64_t copy(const InputFile& from, int64_t offset_bytes, int64_t count_bytes) override {
    return std::max<int64_t>(
        disk_.copy(descriptor_of(from), cached_.descriptor(), offset_bytes, count_bytes), 0);
  }

  void sync(const Poll& poll) override {
    // The file is flushed in steps, since one fsync of gigabytes cannot be interrupted. The kernel
    // reports a write error only once, so every step must be checked.
    constexpr int64_t kFlushStepBytes = int64_t{128} << 20;
    for (int64_t done = 0; done + kFlushStepBytes < size_bytes_; done += kFlushStepBytes) {
      poll();
      if (disk_.flush(cached_.descriptor(), done, kFlushStepBytes) == 0) continue;
      if (errno == ENOSYS || errno == EINVAL || errno == ENOTSUP || errno == EINTR) break;
      throw_system_failure("sync", cached_.path());
    }
    cached_.sync();
  }

 private:
  // Returns the number of bytes written, which may be zero.
  int64_t write_direct(int64_t offset_bytes, std::span<const std::byte> bytes) {
    const int64_t count = disk_.write(direct_->descriptor(), offset_bytes, bytes);
    if (count >= 0) return count;
    if (errno == EINVAL || errno == ENOTSUP) {
      direct_unsupported_ = true;
    } else if (errno != EINTR) {
      throw_system_failure("write", cached_.path());
    }
    return 0;
  }

  Disk& disk_;
  int64_t size_bytes_;
  OpenFile cached_;
  std::optional<OpenFile> direct_;
  std::atomic<bool> direct_unsupported_;
};

}  // namespace

std::unique_ptr<OutputFile> local_output_file(Disk& disk, const Path& path, OpenFile file,
                                              int64_t size_bytes) {
  return std::make_unique<LocalOutputFile>(disk, path, std::move(file), size_bytes);
}

}  // namespace regraft
