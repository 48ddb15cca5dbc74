#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/platform/system.h"

namespace regraft {

class InputFile;
class Storage;

struct FileStatus {
  enum class Kind : uint8_t { absent, file, folder, other };
  Kind kind = Kind::absent;  // For a link, this describes its target.
  bool is_link = false;
};

struct FolderItem {
  std::string name;
  FileStatus status;
};

// A path together with the storage that holds it. Methods are named as in std::filesystem::path.
class Location {
 public:
  Location() = default;
  // As a user gives it: hf://, s3://, http:// or https://, or else a path on the local disk.
  template <std::convertible_to<Path> Text>
  Location(Text text) : Location(from_text(Path(std::move(text)))) {}
  Location(std::shared_ptr<Storage> storage, Path path)
      : storage_(std::move(storage)), path_(std::move(path)) {}

  Storage& storage() const;
  const Path& path() const { return path_; }
  std::string string() const;  // The path or URL, as the user would write it.

  // The location that `string` spells so: in this one's storage if it can be. It is never a URL.
  Location parse(const std::string& text) const;
  // What a file in this folder means by the text. Throws BadInput for a URL, so that reading a
  // stranger's recipe calls no stranger's server.
  Location resolve(const std::string& text) const;
  bool is_remote() const;
  Location with_path(Path path) const { return {storage_, std::move(path)}; }
  Location operator/(const Path& name) const { return with_path(path_ / name); }
  Location parent_path() const { return with_path(path_.parent_path()); }
  Location lexically_normal() const { return with_path(path_.lexically_normal()); }
  std::string filename() const { return path_.filename(); }
  std::string extension() const { return path_.extension(); }

  FileStatus status() const;
  bool is_file() const { return status().kind == FileStatus::Kind::file; }
  bool is_folder() const { return status().kind == FileStatus::Kind::folder; }
  // This is true for a broken link too.
  bool exists() const;
  // These return an empty list if this is not a folder or cannot be read.
  std::vector<FolderItem> list() const;
  std::vector<std::string> list_names() const;
  // The absolute location with links resolved, which is the same for every path to one file.
  Location real_location() const;
  Location absolute() const;
  // Without `.` and `..`, unless a link on the way gives `..` another meaning.
  Location simplified() const;
  std::shared_ptr<InputFile> open() const;

  bool operator==(const Location&) const = default;

 private:
  static Location from_text(Path text);

  std::shared_ptr<Storage> storage_;  // Null for the local disk.
  Path path_;
};

// Whether `name`, taken relative to a folder, stays inside it.
bool stays_inside(std::string_view name);

}  // namespace regraft
