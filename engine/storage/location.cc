#include "engine/storage/location.h"

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/storage/local/local_storage.h"
#include "engine/storage/remote/remote_file.h"

namespace regraft {
namespace {

bool has_scheme(std::string_view text, std::string_view scheme) {
  return text.size() >= scheme.size() && text[scheme.size() - 1] == '/' &&
         lower_case(text.substr(0, scheme.size())) == scheme;
}

bool is_url(std::string_view text) {
  return has_scheme(text, "http://") || has_scheme(text, "https://");
}
bool names_a_server(std::string_view text) {
  return has_scheme(text, "hf://") || has_scheme(text, "s3://");
}

// All locations in one repository or bucket share a storage while any of them lasts, so a run
// resolves a branch once.
Location location_on_server(const std::string& text) {
  const bool is_hub = has_scheme(text, "hf://");
  const std::string rest = text.substr(5);
  const auto after_slash = [&](size_t from) { return std::min(rest.find('/', from), rest.size()); };
  size_t end = is_hub ? after_slash(after_slash(0) + 1) : after_slash(0);
  const size_t at = is_hub ? std::min(rest.find('@'), end) : end;
  // The hub's own refs have slashes: refs/pr/1.
  if (rest.compare(at, 6, "@refs/") == 0) end = after_slash(after_slash(end + 1) + 1);

  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<Storage>> in_use;
  const std::scoped_lock lock(mutex);
  std::weak_ptr<Storage>& known = in_use[text.substr(0, 5 + end)];
  std::shared_ptr<Storage> storage = known.lock();
  if (!storage) {
    known = storage =
        is_hub ? hub_storage(rest.substr(0, at), at < end ? rest.substr(at + 1, end - at - 1) : "")
               : s3_storage(rest.substr(0, end));
  }
  return {storage, rest.substr(std::min(end + 1, rest.size()))};
}

}  // namespace

Storage& Location::storage() const {
  static LocalStorage local(real_disk());
  return storage_ ? *storage_ : local;
}

std::string Location::string() const { return storage().url_of(path_); }

Location Location::from_text(Path text) {
  if (is_url(text.native())) return url_location(text);
  return names_a_server(text.native()) ? location_on_server(text)
                                       : Location(nullptr, std::move(text));
}

Location Location::parse(const std::string& text) const {
  if (names_a_server(text)) return text;
  const std::string root = storage().url_of({});
  return text.starts_with(root) && !is_remote() ? with_path(text.substr(root.size()))
                                                : Location(nullptr, text);
}

Location Location::resolve(const std::string& text) const {
  if (is_url(text)) {
    throw BadInput(url_location(text).string() + " is a URL, which a recipe may not name",
                   "give it on the command line, or name a description, hf:// or s3://");
  }
  return names_a_server(text) ? Location(text) : (*this / text).simplified();
}

bool Location::is_remote() const { return storage().is_remote(); }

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
