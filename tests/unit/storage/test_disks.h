#pragma once

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <fstream>
#include <functional>
#include <map>
#include <sstream>
#include <string>

#include "engine/platform/disk.h"

namespace regraft::testing {

// Asks `before` ahead of each call, which fails if that returns an errno.
class WatchedDisk : public Disk {
 public:
  std::function<int(std::string_view call)> before = [](std::string_view) { return 0; };
  int64_t most_bytes = INT64_MAX;  // Of one read or write.
  int64_t room_bytes = INT64_MAX;
  bool exchanges = true;

  int open(const Path& path, int flags) override {
    return fails("open") ? -1 : Disk::open(path, flags);
  }
  int64_t read(int file, int64_t offset, std::span<std::byte> out) override {
    return fails("read") ? -1 : Disk::read(file, offset, shortened(out));
  }
  int64_t write(int file, int64_t offset, std::span<const std::byte> bytes) override {
    return fails("write") ? -1 : Disk::write(file, offset, shortened(bytes));
  }
  int64_t copy(int from, int to, int64_t offset, int64_t count) override {
    return fails("copy") ? -1 : Disk::copy(from, to, offset, std::min(count, most_bytes));
  }
  int allocate(int file, int64_t size) override {
    return fails("allocate") ? -1 : Disk::allocate(file, size);
  }
  // Only a power cut could tell a real sync from this one.
  int sync(int /*file*/) override { return fails("sync") ? -1 : 0; }
  int rename(const Path& from, const Path& to, Rename mode) override {
    if (mode == Rename::exchange && !exchanges) {
      errno = EINVAL;
      return -1;
    }
    return fails("rename") ? -1 : Disk::rename(from, to, mode);
  }
  int link(const Path& from, const Path& to) override {
    return fails("link") ? -1 : Disk::link(from, to);
  }
  int make_folder(const Path& path) override {
    return fails("make_folder") ? -1 : Disk::make_folder(path);
  }
  int remove(const Path& path) override { return fails("remove") ? -1 : Disk::remove(path); }
  int64_t free_bytes(const Path& /*folder*/) override { return room_bytes; }

 private:
  bool fails(std::string_view call) const {
    const int error = before(call);
    if (error != 0) errno = error;
    return error != 0;
  }
  template <class Byte>
  std::span<Byte> shortened(std::span<Byte> bytes) const {
    return bytes.first(std::min(std::ssize(bytes), most_bytes));
  }
};

// Every file's content by its path, and "/" for every folder.
using Files = std::map<std::string, std::string>;

inline Files files_under(const Path& folder) {
  Files files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    std::ostringstream content;
    if (entry.is_directory()) {
      content << "/";
    } else {
      content << std::ifstream(entry.path(), std::ios::binary).rdbuf();
    }
    files[entry.path().lexically_relative(folder).string()] = content.str();
  }
  return files;
}

class TemporaryFolder {
 public:
  explicit TemporaryFolder(const Files& files = {}) {
    std::string pattern = (std::filesystem::temp_directory_path() / "regraft-XXXXXX").string();
    path_ = ::mkdtemp(pattern.data());
    for (const auto& [name, content] : files) {
      if (content != "/") put(name, content);
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { remove_all(path_); }

  Path operator/(const std::string& name) const { return path_ / name; }
  Files files() const { return files_under(path_); }
  void put(const std::string& name, const std::string& content) const {
    create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::binary) << content;
  }

 private:
  Path path_;
};

}  // namespace regraft::testing
