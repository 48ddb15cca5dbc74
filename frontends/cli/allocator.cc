#include "frontends/cli/allocator.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

#include "engine/platform/system.h"

// Planning makes millions of small objects: 100,000 tensors take under half the time with mimalloc.
#ifdef REGRAFT_MIMALLOC
#include <mimalloc.h>
#endif

namespace regraft::cli {
namespace {

// Under a lower cap, a small job is still planned, so that it can say how much it needs.
constexpr int64_t kLeastWatchedBytes = int64_t{64} << 20;
// For what is touched between two measurements, and for the refusal.
constexpr size_t kMarginBytes = size_t{4} << 20;

// This is global because `new` cannot reach anything else.
thread_local MemoryWatch* active_watch = nullptr;

// With CUDA loaded, the cap counts only the executor's buffers.
bool is_cuda_loaded() { return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

#ifdef REGRAFT_MIMALLOC
// In huge pages, each thread's heap takes 1 to 22 MiB, and else a tenth of that. mimalloc's own
// option would take them from the whole process, and direct writes are half as fast without them.
bool reserve_small_pages() {
  size_t size_bytes = size_t{1} << 30;  // As mimalloc would. Only address space is taken.
  mi_arena_id_t arena{};
  if (mi_reserve_os_memory_ex(size_bytes, false, false, false, &arena) != 0) return false;
  void* start = mi_arena_area(arena, &size_bytes);
  platform::keep_in_small_pages(start, size_bytes);
  return true;
}
#endif

}  // namespace

MemoryWatch::MemoryWatch(int64_t cap_bytes, std::function<int()> refuse)
    : cap_bytes_(std::max(cap_bytes, kLeastWatchedBytes)), refuse_(std::move(refuse)) {
  active_watch = this;
}

void MemoryWatch::stop() { active_watch = nullptr; }

void MemoryWatch::before_allocating(size_t size_bytes) {
  if (size_bytes < unchecked_bytes_) {
    unchecked_bytes_ -= size_bytes;
    return;
  }
  stop();  // Measuring and refusing allocate too.
  const size_t used_bytes = platform::peak_memory_bytes() + kMarginBytes;
  if (used_bytes + size_bytes > cap_bytes_) {
    if (is_cuda_loaded()) return;
    std::_Exit(refuse_());
  }
  // Only a share of the room, since vectors meanwhile fill what they have reserved.
  unchecked_bytes_ = (cap_bytes_ - used_bytes - size_bytes + kMarginBytes) / 32;
  active_watch = this;
}

}  // namespace regraft::cli

// The other forms of `new` and `delete` call these. The sanitizers need their own.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

[[gnu::noinline]] void* operator new(size_t size_bytes) {
  if (auto* watch = regraft::cli::active_watch) watch->before_allocating(size_bytes);
#ifdef REGRAFT_MIMALLOC
  [[maybe_unused]] static const bool is_reserved = regraft::cli::reserve_small_pages();
  void* memory = mi_malloc(size_bytes);
#else
  void* memory = std::malloc(std::max<size_t>(size_bytes, 1));
#endif
  if (!memory) throw std::bad_alloc();
  return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
#ifdef REGRAFT_MIMALLOC
  mi_free(memory);
#else
  std::free(memory);
#endif
}

void operator delete(void* memory, size_t /*size_bytes*/) noexcept { operator delete(memory); }

#endif
