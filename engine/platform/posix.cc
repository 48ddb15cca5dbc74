#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <thread>

#include "engine/core/text.h"
#include "engine/platform/process.h"
#include "engine/platform/system.h"

namespace regraft::platform {
namespace {

int unsupported() {
  errno = ENOTSUP;
  return -1;
}

}  // namespace

int64_t copy_range(int, int, int64_t, int64_t) { return unsupported(); }
int clone_range(int, int64_t, int, int64_t, int64_t) { return unsupported(); }
int reserve_space(int, int64_t) { return unsupported(); }
int flush_range(int, int64_t, int64_t) { return unsupported(); }
int exchange_names(const Path&, const Path&) { return unsupported(); }
int direct_io_flag() { return 0; }
bool is_mount_point(const Path&) { return false; }
std::optional<Path> library_path(void*) { return std::nullopt; }
void die_with_parent() {}

// Unlike lockf, this lock of POSIX.1-2024 also excludes other threads of this process.
int try_lock(int descriptor) {
  struct flock whole_file{};
  whole_file.l_type = F_WRLCK;
  if (::fcntl(descriptor, F_OFD_SETLK, &whole_file) == 0) return 0;
  if (errno == EACCES) errno = EWOULDBLOCK;
  return -1;
}

int open_temporary_file(const Path& folder) {
  std::string name = folder / "regraft-XXXXXX";
  const int descriptor = ::mkstemp(name.data());
  if (descriptor >= 0) ::unlink(name.c_str());
  return descriptor;
}

int usable_cores() { return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U)); }

int64_t peak_memory_bytes() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  // It may start at the peak of the process that started this one, and says nothing until it grows.
  static const int64_t inherited = usage.ru_maxrss;
  return usage.ru_maxrss > inherited ? int64_t{usage.ru_maxrss} * 1024 : 0;
}

void* allocate_pages(size_t size_bytes) {
  return std::aligned_alloc(::sysconf(_SC_PAGESIZE), size_bytes);
}

void free_pages(void* memory, size_t) { std::free(memory); }

void keep_in_small_pages(void*, size_t) {}

Path current_binary_path() {
  static const char marker = 0;
  Dl_info info{};
  std::error_code ignored;
  if (dladdr(&marker, &info) == 0) return {};
  // For the main program this is argv[0], which the shell may have looked up on the path.
  const Path name = info.dli_fname;
  for (const Path folder : split(environment_variable("PATH"), ':')) {
    if (!name.has_parent_path() && ::access((folder / name).c_str(), X_OK) == 0) {
      return canonical(folder / name, ignored);
    }
  }
  return canonical(name, ignored);
}

}  // namespace regraft::platform
