#include "engine/storage/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

namespace regraft {
namespace {

constexpr int64_t kLeastDirectBytes = int64_t{256} << 10;
constexpr int64_t kDirectAlignmentBytes = 4096;

}  // namespace

OutputFile::OutputFile(Disk& disk, const Path& path, OpenFile file)
    : disk_(disk),
      cached_(std::move(file)),
      direct_(OpenFile::try_open(disk, path, O_WRONLY | O_DIRECT)),
      refuses_direct_(!direct_) {}

void OutputFile::write(int64_t offset_bytes, std::span<const std::byte> bytes) {
  const auto address = reinterpret_cast<intptr_t>(bytes.data());
  if (std::ssize(bytes) >= kLeastDirectBytes && !refuses_direct_ &&
      (address - offset_bytes) % kDirectAlignmentBytes == 0) {
    // Only pages that lie wholly within the run, so that none is ever written both ways.
    const int64_t page_bytes = ::getpagesize();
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

void OutputFile::sync(int64_t size_bytes, const std::function<void()>& poll) const {
  // One fsync of gigabytes could not be interrupted. An error that a step reports is not reported
  // again, so none may be passed over.
  constexpr int64_t kFlushStepBytes = int64_t{128} << 20;
  for (int64_t done = 0; done + kFlushStepBytes < size_bytes; done += kFlushStepBytes) {
    poll();
    if (disk_.flush(cached_.descriptor(), done, kFlushStepBytes) == 0) continue;
    if (errno == ENOSYS || errno == EINVAL || errno == ENOTSUP || errno == EINTR) break;
    throw_system_failure("sync", cached_.path());
  }
  cached_.sync();
}

int64_t OutputFile::write_direct(int64_t offset_bytes, std::span<const std::byte> bytes) {
  const int64_t count = disk_.write(direct_->descriptor(), offset_bytes, bytes);
  if (count >= 0) return count;
  if (errno == EINVAL || errno == ENOTSUP) {
    refuses_direct_ = true;
  } else if (errno != EINTR) {
    throw_system_failure("write", cached_.path());
  }
  return 0;
}

}  // namespace regraft
