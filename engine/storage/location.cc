#include "engine/storage/location.h"

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/storage/local/local_storage.h"

namespace regraft {

Storage& Location::storage() const {
  static LocalStorage local(real_disk());
  return storage_ ? *storage_ : local;
}

std::string Location::string() const { return storage().url_of(path_); }

Location Location::parse(const std::string& text) const {
  const std::string root = storage().url_of({});
  return text.starts_with(root) ? with_path(text.substr(root.size())) : Location(text);
}

FileStatus Location::status() const { return storage().status(path_); }

bool Location::exists() const {
  const FileStatus found = status();
  return found.is_link || found.kind != FileStatus::Kind::absent;
}

std::vector<FolderItem> Location::list() const {
  try {
    return storage().list(path_);
  } catch (const BadInput&) {
    return {};
  }
}

std::vector<std::string> Location::list_names() const {
  std::vector<std::string> names;
  for (FolderItem& item : list()) names.push_back(std::move(item.name));
  return names;
}

Location Location::absolute() const { return with_path(storage().absolute_path(path_)); }

Location Location::simplified() const {
  const bool goes_up = std::find(path_.begin(), path_.end(), "..") != path_.end();
  return goes_up && real_location() != lexically_normal().real_location() ? *this
                                                                          : lexically_normal();
}

Location Location::real_location() const { return with_path(storage().real_path(path_)); }

std::shared_ptr<InputFile> Location::open() const { return storage().open(*this); }

bool stays_inside(std::string_view name) {
  const Path path(name);
  return path.is_relative() && path.has_filename() && path.filename() != "." &&
         name.find('\0') == std::string_view::npos &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

}  // namespace regraft
