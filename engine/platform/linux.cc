#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <linux/fs.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

#include "engine/platform/system.h"

namespace regraft::platform {

int64_t copy_range(int from, int to, int64_t offset_bytes, int64_t count_bytes) {
  off64_t from_offset = offset_bytes;
  off64_t to_offset = offset_bytes;
  return ::copy_file_range(from, &from_offset, to, &to_offset, count_bytes, 0);
}

int clone_range(int from, int64_t from_offset_bytes, int to, int64_t to_offset_bytes,
                int64_t count_bytes) {
  const file_clone_range range{from, static_cast<uint64_t>(from_offset_bytes),
                               static_cast<uint64_t>(count_bytes),
                               static_cast<uint64_t>(to_offset_bytes)};
  return ::ioctl(to, FICLONERANGE, &range);
}

int reserve_space(int descriptor, int64_t size_bytes) {
  return ::fallocate(descriptor, 0, 0, size_bytes);
}

int flush_range(int descriptor, int64_t offset_bytes, int64_t count_bytes) {
  return ::sync_file_range(descriptor, offset_bytes, count_bytes,
                           SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
}

int exchange_names(const Path& a, const Path& b) {
  return ::renameat2(AT_FDCWD, a.c_str(), AT_FDCWD, b.c_str(), RENAME_EXCHANGE);
}

int try_lock(int descriptor) { return ::flock(descriptor, LOCK_EX | LOCK_NB); }

int open_temporary_file(const Path& folder) {
  return ::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
}

int direct_io_flag() { return O_DIRECT; }

bool is_mount_point(const Path& folder) {
  constexpr uint64_t kMountRoot = 0x2000;  // STATX_ATTR_MOUNT_ROOT, which older headers lack.
  struct statx status{};
  return ::statx(AT_FDCWD, folder.c_str(), 0, STATX_TYPE, &status) == 0 &&
         (status.stx_attributes & kMountRoot) != 0;
}

int usable_cores() {
  cpu_set_t set;
  int64_t cores = sched_getaffinity(0, sizeof(set), &set) == 0
                      ? CPU_COUNT(&set)
                      : std::thread::hardware_concurrency();
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, (quota + period - 1) / period);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

// getrusage is not used, since it also counts what the parent process used before the exec.
int64_t peak_memory_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes * 1024;
}

void* allocate_pages(size_t size_bytes) {
  void* memory =
      ::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  // A direct write from huge pages reaches the disk as a few large requests.
  ::madvise(memory, size_bytes, MADV_HUGEPAGE);
  return memory;
}

void free_pages(void* memory, size_t size_bytes) { ::munmap(memory, size_bytes); }

void keep_in_small_pages(void* memory, size_t size_bytes) {
  ::madvise(memory, size_bytes, MADV_NOHUGEPAGE);
}

Path current_binary_path() {
  static const char marker = 0;
  Dl_info info{};
  link_map* map = nullptr;
  dladdr1(&marker, &info, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP);
  const bool is_library = map != nullptr && map->l_name[0] != '\0';
  std::error_code ignored;
  return canonical(Path(is_library ? map->l_name : "/proc/self/exe"), ignored);
}

std::optional<Path> library_path(void* handle) {
  link_map* map = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return std::nullopt;
  return map->l_name;
}

void die_with_parent() { ::prctl(PR_SET_PDEATHSIG, SIGKILL); }

}  // namespace regraft::platform
