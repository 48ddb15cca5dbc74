#include "engine/platform/disk.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

namespace regraft {

int Disk::open(const Path& path, int flags) {
  return ::open(path.c_str(), flags | O_CLOEXEC, 0666);
}

int64_t Disk::read(int descriptor, int64_t offset_bytes, std::span<std::byte> out) {
  return ::pread(descriptor, out.data(), out.size(), offset_bytes);
}

int64_t Disk::write(int descriptor, int64_t offset_bytes, std::span<const std::byte> bytes) {
  return ::pwrite(descriptor, bytes.data(), bytes.size(), offset_bytes);
}

int64_t Disk::copy(int from, int to, int64_t offset_bytes, int64_t count_bytes) {
  return platform::copy_range(from, to, offset_bytes, count_bytes);
}

int Disk::clone(int from, int64_t from_offset_bytes, int to, int64_t to_offset_bytes,
                int64_t count_bytes) {
  return platform::clone_range(from, from_offset_bytes, to, to_offset_bytes, count_bytes);
}

int Disk::allocate(int descriptor, int64_t size_bytes) {
  if (size_bytes > 0 && platform::reserve_space(descriptor, size_bytes) == 0) return 0;
  if (size_bytes > 0 && (errno == ENOSPC || errno == EDQUOT)) return -1;
  return ::ftruncate(descriptor, size_bytes);
}

int Disk::flush(int descriptor, int64_t offset_bytes, int64_t count_bytes) {
  return platform::flush_range(descriptor, offset_bytes, count_bytes);
}

int Disk::sync(int descriptor) { return ::fsync(descriptor); }

int Disk::rename(const Path& from, const Path& to, Rename mode) {
  if (mode == Rename::replace) return ::rename(from.c_str(), to.c_str());
  return platform::exchange_names(from, to);
}

int Disk::link(const Path& from, const Path& to) {
  return ::linkat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), 0);
}

int Disk::make_folder(const Path& path) { return ::mkdir(path.c_str(), 0777); }

int Disk::remove(const Path& path) { return std::remove(path.c_str()); }

int64_t Disk::free_bytes(const Path& folder) {
  struct statvfs status{};
  // Mounted object stores report zero blocks, so their free space is unknown.
  if (::statvfs(folder.c_str(), &status) != 0 || status.f_blocks == 0) return -1;
  return static_cast<int64_t>(status.f_bavail * status.f_frsize);
}

bool Disk::reserve_descriptor() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  if (static_cast<rlim_t>(++reserved_descriptors_) <= limit.rlim_cur / 4) return true;
  --reserved_descriptors_;
  return false;
}

Disk& real_disk() {
  static Disk disk;
  return disk;
}

}  // namespace regraft
