#include "engine/platform/open_file.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "engine/core/errors.h"
#include "engine/platform/process.h"

namespace regraft {

void throw_system_failure(std::string_view verb, const Path& path) {
  const int error = errno;
  std::string help;
  if (error == ENOSPC || error == EDQUOT) help = "free some space, or write to another disk";
  if (error == EFBIG) help = "raise the limit on file size (ulimit -f), or write smaller shards";
  if (error == EACCES || error == EROFS) help = "choose a folder that you may write to";
  throw OutsideFailure(
      fmt::format("cannot {} {}: {}", verb, path.string(), std::generic_category().message(error)),
      help);
}

std::optional<OpenFile> OpenFile::try_open(Disk& disk, const Path& path, int flags) {
  int descriptor = disk.open(path, flags);
  while (descriptor < 0 && errno == EINTR) descriptor = disk.open(path, flags);
  if (descriptor < 0) return std::nullopt;
  return OpenFile(disk, path, descriptor);
}

OpenFile OpenFile::open(Disk& disk, const Path& path, int flags) {
  std::optional<OpenFile> file = try_open(disk, path, flags);
  if (!file) throw_system_failure("open", path);
  return std::move(*file);
}

OpenFile OpenFile::open_temporary(std::string_view contents) {
  using std::string_literals::operator""s;
  // /tmp comes last, since it is often held in memory.
  for (const std::string& folder : {environment_variable("TMPDIR"), "/var/tmp"s, "/tmp"s}) {
    const int descriptor = folder.empty() ? -1 : platform::open_temporary_file(folder);
    if (descriptor < 0) continue;
    return {real_disk(), fmt::format("{} in {} (TMPDIR names another folder)", contents, folder),
            descriptor};
  }
  throw_system_failure("make a temporary file in", "TMPDIR, /var/tmp or /tmp");
}

OpenFile& OpenFile::operator=(OpenFile&& other) noexcept {
  std::swap(disk_, other.disk_);
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

bool OpenFile::read(int64_t offset_bytes, std::span<std::byte> out) const {
  while (!out.empty()) {
    const int64_t count = disk_->read(descriptor_, offset_bytes, out);
    if (count == 0) return false;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_system_failure("read", path_);
    offset_bytes += count;
    out = out.subspan(count);
  }
  return true;
}

void OpenFile::write(int64_t offset_bytes, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const int64_t count = disk_->write(descriptor_, offset_bytes, bytes);
    if (count < 0 && errno == EINTR) continue;
    if (count == 0) errno = ENOSPC;
    if (count <= 0) throw_system_failure("write", path_);
    offset_bytes += count;
    bytes = bytes.subspan(count);
  }
}

void OpenFile::allocate(int64_t size_bytes) const {
  if (disk_->allocate(descriptor_, size_bytes) != 0) throw_system_failure("write", path_);
}

void OpenFile::sync() const {
  // Some file systems have no way to sync a folder.
  if (disk_->sync(descriptor_) != 0 && errno != EINVAL && errno != ENOTSUP) {
    throw_system_failure("sync", path_);
  }
}

}  // namespace regraft
