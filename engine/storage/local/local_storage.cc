#include "engine/storage/local/local_storage.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "engine/core/errors.h"

namespace regraft {
namespace {

// Without O_NONBLOCK, opening a pipe would hang.
constexpr int kInputFlags = O_RDONLY | O_NONBLOCK;

struct stat status_of(const OpenFile& file, const Path& path) {
  struct stat status{};
  if (::fstat(file.descriptor(), &status) != 0) throw_system_failure("read", path);
  return status;
}

class LocalInputFile : public InputFile {
 public:
  LocalInputFile(Disk& disk, Location path, OpenFile file, const struct stat& status)
      : InputFile(std::move(path)), disk_(disk), status_(status) {
    if (disk_.reserve_descriptor()) file_ = std::move(file);
  }
  LocalInputFile(const LocalInputFile&) = delete;
  LocalInputFile& operator=(const LocalInputFile&) = delete;
  ~LocalInputFile() override {
    if (file_) disk_.release_descriptor();
  }

  int descriptor() const { return file_ ? file_->descriptor() : -1; }
  int64_t size_bytes() const override { return status_.st_size; }

  void read(int64_t offset_bytes, std::span<std::byte> out) const override {
    check_range(offset_bytes, std::ssize(out));
    if (!(file_ ? file_->read(offset_bytes, out) : reopen().read(offset_bytes, out)))
      throw_changed();
  }

  Version version() const override {
    const struct stat& s = status_;
    return {fmt::format("{} {} {}", s.st_size, s.st_mtim.tv_sec, s.st_mtim.tv_nsec),
            fmt::format("{} {} {}", s.st_ino, s.st_ctim.tv_sec, s.st_ctim.tv_nsec)};
  }

  void check_unchanged() const override {
    if (file_) {
      check_same_file(*file_);
    } else {
      reopen();
    }
  }

 private:
  OpenFile reopen() const {
    std::optional<OpenFile> file = OpenFile::try_open(disk_, path().path(), kInputFlags);
    if (!file && errno == ENOENT) throw_changed();
    if (!file) throw_system_failure("open", path().path());
    check_same_file(*file);
    return std::move(*file);
  }

  void check_same_file(const OpenFile& file) const {
    const struct stat now = status_of(file, path().path());
    if (now.st_ino != status_.st_ino || now.st_size != status_.st_size ||
        now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec) {
      throw_changed();
    }
  }

  [[noreturn]] void throw_changed() const {
    throw BadInput(fmt::format("{} changed while it was being read", path().string()),
                   "wait until whatever writes it has finished, and run again");
  }

  Disk& disk_;
  struct stat status_;
  std::optional<OpenFile> file_;
};

[[noreturn]] void throw_open_error(const Path& path) {
  const int error = errno;
  if (error == EIO || error == EMFILE || error == ENFILE || error == ENOMEM) {
    throw_system_failure("open", path);
  }
  std::error_code no_link;
  const Path target = std::filesystem::read_symlink(path, no_link);
  if (error == ENOENT && !no_link) {
    throw BadInput(
        fmt::format("{} is a link to {}, which does not exist", path.string(), target.string()),
        "fetch the file again, or copy its folder with `cp -L`");
  }
  if (error == ENOENT) {
    const bool may_be_on_hub = path.is_relative() && std::distance(path.begin(), path.end()) == 2 &&
                               !exists(path.parent_path(), no_link);
    throw BadInput(fmt::format("{} does not exist", path.string()),
                   may_be_on_hub ? "check the path; a model on the hub is hf://" + path.string()
                                 : "check the path");
  }
  throw BadInput(
      fmt::format("cannot open {}: {}", path.string(), std::generic_category().message(error)),
      "check the path and its permissions");
}

FileStatus file_status(const std::filesystem::directory_entry& entry) {
  using Kind = FileStatus::Kind;
  std::error_code ignored;
  const bool is_link = entry.is_symlink(ignored);
  if (entry.is_regular_file(ignored)) return {Kind::file, is_link};
  if (entry.is_directory(ignored)) return {Kind::folder, is_link};
  return {entry.exists(ignored) ? Kind::other : Kind::absent, is_link};
}

}  // namespace

Path LocalStorage::absolute_path(const Path& path) const {
  return absolute(path / ".").lexically_normal().parent_path();
}

Path LocalStorage::real_path(const Path& path) const {
  std::error_code error;
  const Path real = weakly_canonical(absolute(path.empty() ? "." : path), error);
  return absolute_path(error ? path : real);
}

FileStatus LocalStorage::status(const Path& path) const {
  std::error_code ignored;
  return file_status(std::filesystem::directory_entry(path, ignored));
}

std::vector<FolderItem> LocalStorage::list(const Path& folder) const {
  std::vector<FolderItem> items;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder.empty() ? "." : folder, error), end;
       !error && entry != end; entry.increment(error)) {
    items.push_back({entry->path().filename(), file_status(*entry)});
  }
  if (error) throw BadInput(fmt::format("cannot read {}: {}", folder.string(), error.message()));
  std::ranges::sort(items, {}, &FolderItem::name);
  return items;
}

std::shared_ptr<InputFile> LocalStorage::open(const Location& location) {
  const Path& path = location.path();
  std::optional<OpenFile> file = OpenFile::try_open(disk_, path, kInputFlags);
  if (!file) throw_open_error(path);
  const struct stat status = status_of(*file, path);
  if (S_ISDIR(status.st_mode)) {
    throw BadInput(fmt::format("{} is a folder, not a file", path.string()), "name a file in it");
  }
  if (!S_ISREG(status.st_mode)) {
    throw BadInput(fmt::format("{} is a pipe or a device, not a file", path.string()),
                   "save it to a file first");
  }
  return std::make_shared<LocalInputFile>(disk_, location, std::move(*file), status);
}

int descriptor_of(const InputFile& file) {
  const auto* local = dynamic_cast<const LocalInputFile*>(&file);
  return local ? local->descriptor() : -1;
}

}  // namespace regraft
