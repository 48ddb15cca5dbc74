#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <exception>
#include <vector>

#include "engine/storage/storage.h"

namespace regraft {

// libarchive is loaded on first use, since only tars need it.
struct Libarchive {
#define REGRAFT_ARCHIVE_FUNCTIONS(F) \
  F(read_new)                        \
  F(read_free)                       \
  F(read_open2)                      \
  F(read_support_format_tar)         \
  F(read_support_format_raw)         \
  F(read_support_filter_bzip2)       \
  F(read_support_filter_xz)          \
  F(read_support_filter_zstd)        \
  F(read_next_header)                \
  F(read_data)                       \
  F(filter_bytes)                    \
  F(error_string)                    \
  F(entry_pathname)                  \
  F(entry_filetype) F(entry_size) F(entry_symlink) F(entry_hardlink) F(entry_sparse_count)
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name.
#define REGRAFT_ARCHIVE_MEMBER(name) decltype(&archive_##name) name = nullptr;
  REGRAFT_ARCHIVE_FUNCTIONS(REGRAFT_ARCHIVE_MEMBER)
};

// Throws BadInput if the library is not installed.
const Libarchive& libarchive();

// Throws BadInput: "in.tar is a tar archive that is cut off or damaged: ...".
[[noreturn]] void fail_archive(const Location& path, std::string_view kind, std::string_view cause);

// One pass of libarchive over a file.
class LibarchivePass {
 public:
  using Support = int (*)(archive*);
  // It knows only the formats and filters of `supports`. `kind` is for errors: "a tar archive".
  LibarchivePass(const InputFile& file, std::string_view kind,
                 std::initializer_list<Support> supports);
  LibarchivePass(const LibarchivePass&) = delete;
  LibarchivePass& operator=(const LibarchivePass&) = delete;

  // Null after the last.
  archive_entry* next_entry();
  // How far the pass has come: after next_entry, to the start of that entry's data.
  int64_t offset_bytes() const;
  // Returns the count of bytes read of the entry, which is 0 at its end.
  size_t read(std::span<std::byte> out);

 private:
  static la_ssize_t supply(archive* reader, void* pass, const void** bytes);
  static la_int64_t skip(archive* reader, void* pass, la_int64_t count_bytes);
  std::string_view last_error() const;
  [[noreturn]] void fail() const;

  const InputFile& file_;
  std::string_view kind_;
  int64_t next_bytes_ = 0;
  std::vector<std::byte> buffer_;
  std::exception_ptr failure_;  // It may not be thrown through the library's frames.
  std::unique_ptr<archive, Support> reader_;
};

}  // namespace regraft
