#include "engine/storage/archive/tar.h"

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/storage/archive/decompress.h"
#include "engine/storage/archive/libarchive.h"

namespace regraft {
namespace {

constexpr std::string_view kTarKind = "a tar archive";
constexpr int64_t kTarBlockBytes = 512;

bool starts_like_tar(std::string_view head) {
  using namespace std::string_view_literals;
  const std::string_view magic = head.substr(std::min<size_t>(257, head.size()));
  return magic.starts_with("ustar\0"sv) || magic.starts_with("ustar  \0"sv);
}

// libarchive takes the end of the file, or a header that was wiped, for the end of the archive.
void check_tar_end(const InputFile& file, int64_t end_bytes) {
  constexpr int64_t kMostCheckedBytes = int64_t{1} << 20;
  if (file.size_bytes() - end_bytes < kTarBlockBytes)
    fail_archive(file.path(), kTarKind, "its end is missing");
  const std::string tail =
      file.read_string(end_bytes, std::min(kMostCheckedBytes, file.size_bytes() - end_bytes));
  if (tail.find_first_not_of('\0') != std::string::npos)
    fail_archive(file.path(), kTarKind, "data follows its end");
}

}  // namespace

bool may_be_tar(std::string_view head) { return starts_like_tar(head) || starts_compressed(head); }

void add_tar_members(std::shared_ptr<InputFile> file, ArchiveStorage& storage) {
  const Location path = file->path();
  if (!starts_like_tar(file->read_string(0, std::min(kTarBlockBytes, file->size_bytes())))) {
    file = decompress(file, [&](std::string_view head) {
      if (starts_like_tar(head)) return;
      throw BadInput(path.string() + " is compressed, and holds no tar archive",
                     "unpack it, and name the checkpoint inside");
    });
  }
  const Libarchive& library = libarchive();
  LibarchivePass pass(*file, kTarKind, {library.read_support_format_tar});
  std::optional<int64_t> end_bytes = 0;  // Of the last member, where that is known.
  while (archive_entry* entry = pass.next_entry()) {
    const char* name = library.entry_pathname(entry);
    if (!name) fail_archive(path, kTarKind, "a member has no name");
    const MemberData data{file, pass.offset_bytes(), library.entry_size(entry), file->size_bytes()};
    end_bytes.reset();
    if (library.entry_sparse_count(entry) > 0) {
      storage.add(name, {.other_kind = "a sparse file"});
      continue;
    }
    if (data.size_bytes < 0 || data.size_bytes > file->size_bytes() - data.offset_bytes)
      fail_archive(path, kTarKind, "it ends inside " + std::string(name));
    end_bytes = data.offset_bytes + data.size_bytes + (-data.size_bytes & (kTarBlockBytes - 1));
    if (const char* earlier = library.entry_hardlink(entry)) {
      storage.add_hard_link(name, earlier);
    } else if (const char* target = library.entry_symlink(entry)) {
      storage.add(name, {.link = target, .other_kind = "an empty link"});
    } else if (library.entry_filetype(entry) == AE_IFREG) {
      storage.add(name, {.locate = [data] { return MemberData(data); }});
    } else if (library.entry_filetype(entry) != AE_IFDIR) {
      storage.add(name, {.other_kind = "a pipe or a device"});
    }
  }
  if (end_bytes) check_tar_end(*file, *end_bytes);
}

}  // namespace regraft
