#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>

namespace regraft {

using Path = std::filesystem::path;

// The calls that differ between systems. linux.cc has the fast versions, and posix.cc has portable
// ones that may fail with ENOTSUP. Those that return an integer fail with -1 and errno.
namespace platform {

// Copies a range to the same offset of another file inside the kernel, as a reflink if it can.
int64_t copy_range(int from, int to, int64_t offset_bytes, int64_t count_bytes);
// Makes two files share whole blocks, as XFS and Btrfs can. It never copies.
int clone_range(int from, int64_t from_offset_bytes, int to, int64_t to_offset_bytes,
                int64_t count_bytes);
// Reserves disk space without writing it.
int reserve_space(int descriptor, int64_t size_bytes);
// Writes a range's dirty pages out and waits for them. Only fsync makes them durable.
int flush_range(int descriptor, int64_t offset_bytes, int64_t count_bytes);
// Swaps two paths atomically.
int exchange_names(const Path& a, const Path& b);
// Fails with EWOULDBLOCK if another run holds the lock. Closing the descriptor releases it.
int try_lock(int descriptor);
// Opens a new file that has no name, so that it disappears when the process ends.
int open_temporary_file(const Path& folder);
// The flag of `open` that bypasses the page cache, or 0 if there is none.
int direct_io_flag();
bool is_mount_point(const Path& folder);

int usable_cores();
int64_t peak_memory_bytes();
// Allocates page-aligned memory, in huge pages where possible. Returns null on failure.
void* allocate_pages(size_t size_bytes);
void free_pages(void* memory, size_t size_bytes);
void keep_in_small_pages(void* memory, size_t size_bytes);

// The program or shared library that holds this code.
Path current_binary_path();
// The path of the library behind a handle from dlopen.
std::optional<Path> library_path(void* handle);
// Call this in a new child process, so that it is killed when the thread that started it ends.
void die_with_parent();

}  // namespace platform

}  // namespace regraft
