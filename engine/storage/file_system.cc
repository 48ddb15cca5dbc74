#include "engine/storage/file_system.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/storage/open_file.h"
#include "engine/storage/staging.h"

namespace regraft {
namespace {

// Without O_NONBLOCK, opening a pipe would hang.
constexpr int kInputFlags = O_RDONLY | O_NONBLOCK;

void check_range(const InputFile& file, int64_t offset_bytes, int64_t count_bytes) {
  if (offset_bytes >= 0 && count_bytes >= 0 && offset_bytes <= file.size_bytes() &&
      count_bytes <= file.size_bytes() - offset_bytes) {
    return;
  }
  throw BadInput(fmt::format("{} is cut off or damaged: it has {} bytes, but {} are wanted at {}",
                             file.path().string(), file.size_bytes(), count_bytes, offset_bytes),
                 "download or copy it again");
}

struct stat facts_of(const OpenFile& file, const Path& path) {
  struct stat facts{};
  if (::fstat(file.descriptor(), &facts) != 0) throw_system_failure("read", path);
  return facts;
}

class DiskInput : public InputFile {
 public:
  DiskInput(Disk& disk, Path path, OpenFile file, const struct stat& facts)
      : disk_(disk), path_(std::move(path)), facts_(facts) {
    if (disk_.take_descriptor_place()) kept_ = std::move(file);
  }
  DiskInput(const DiskInput&) = delete;
  DiskInput& operator=(const DiskInput&) = delete;
  ~DiskInput() override {
    if (kept_) disk_.return_descriptor_place();
  }

  const Path& path() const override { return path_; }
  int64_t size_bytes() const override { return facts_.st_size; }

  void read(int64_t offset_bytes, std::span<std::byte> out) const override {
    check_range(*this, offset_bytes, std::ssize(out));
    if (!(kept_ ? kept_->read(offset_bytes, out) : reopen().read(offset_bytes, out))) changed();
  }

  void check_unchanged() const override {
    if (kept_) {
      compare(*kept_);
    } else {
      reopen();
    }
  }

 private:
  OpenFile reopen() const {
    std::optional<OpenFile> file = OpenFile::try_open(disk_, path_, kInputFlags);
    if (!file && errno == ENOENT) changed();
    if (!file) throw_system_failure("open", path_);
    compare(*file);
    return std::move(*file);
  }

  void compare(const OpenFile& file) const {
    const struct stat now = facts_of(file, path_);
    if (now.st_ino != facts_.st_ino || now.st_size != facts_.st_size ||
        now.st_mtim.tv_sec != facts_.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != facts_.st_mtim.tv_nsec) {
      changed();
    }
  }

  [[noreturn]] void changed() const {
    throw BadInput(fmt::format("{} changed while it was being read", path_.string()),
                   "wait until whatever writes it has finished, and run again");
  }

  Disk& disk_;
  Path path_;
  struct stat facts_;
  std::optional<OpenFile> kept_;
};

class MemoryInput : public InputFile {
 public:
  MemoryInput(Path path, std::string content)
      : path_(std::move(path)), content_(std::move(content)) {}

  const Path& path() const override { return path_; }
  int64_t size_bytes() const override { return std::ssize(content_); }
  void read(int64_t offset_bytes, std::span<std::byte> out) const override {
    check_range(*this, offset_bytes, std::ssize(out));
    std::ranges::copy(std::as_bytes(std::span(content_)).subspan(offset_bytes, out.size()),
                      out.begin());
  }

 private:
  Path path_;
  std::string content_;
};

[[noreturn]] void refuse_input(const Path& path) {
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
    throw BadInput(fmt::format("{} does not exist", path.string()), "check the path");
  }
  throw BadInput(
      fmt::format("cannot open {}: {}", path.string(), std::generic_category().message(error)),
      "check the path and its permissions");
}

}  // namespace

std::string InputFile::read_string(int64_t offset_bytes, int64_t count_bytes) const {
  check_range(*this, offset_bytes, count_bytes);
  std::string bytes(count_bytes, '\0');
  read(offset_bytes, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::shared_ptr<InputFile> open_input(const Path& path, Disk& disk) {
  std::optional<OpenFile> file = OpenFile::try_open(disk, path, kInputFlags);
  if (!file) refuse_input(path);
  const struct stat facts = facts_of(*file, path);
  if (S_ISDIR(facts.st_mode)) {
    throw BadInput(fmt::format("{} is a folder, not a file", path.string()), "name a file in it");
  }
  if (!S_ISREG(facts.st_mode)) {
    throw BadInput(fmt::format("{} is a pipe or a device, not a file", path.string()),
                   "save it to a file first");
  }
  return std::make_shared<DiskInput>(disk, path, std::move(*file), facts);
}

std::shared_ptr<InputFile> memory_input(Path path, std::string content) {
  return std::make_shared<MemoryInput>(std::move(path), std::move(content));
}

std::shared_ptr<const TextFile> read_text_file(const Path& path) {
  const std::shared_ptr<InputFile> file = open_input(path);
  if (file->size_bytes() > kMaxTextBytes) {
    throw BadInput(fmt::format("{} has {}, and the limit for a text file is {}", path.string(),
                               size_text(file->size_bytes()), size_text(kMaxTextBytes)),
                   "check that a checkpoint was not given in the place of a recipe");
  }
  return std::make_shared<const TextFile>(TextFile{
      path.string(), decode_text(file->read_string(0, file->size_bytes()), path.string())});
}

void write_small_file(const Path& path, std::string_view content) {
  const std::string name = path.filename().string();
  Staging staging({.folder = path.parent_path(), .files = {{.name = name}}, .replace = true},
                  real_disk());
  const OpenFile file = staging.create(name);
  file.write(0, std::as_bytes(std::span(content)));
  file.sync();
  staging.publish();
}

}  // namespace regraft
