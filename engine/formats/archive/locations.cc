#include "engine/formats/archive/archive.h"
#include "engine/formats/zip/zip_reader.h"
#include "engine/storage/archive/tar.h"

namespace regraft {

bool is_tar(const Probe& probe) { return !starts_like_zip(probe.head) && may_be_tar(probe.head); }

bool is_archive(const Probe& probe) {
  const std::string_view format = recognized_format(probe);
  return format == "tar" || format == "zip";
}

// All locations in one archive share a storage while any of them lasts, so it is unpacked once.
Location open_archive(const Probe& probe) {
  const auto [content, file] = probe.file->version();
  const std::string key = probe.path.string() + '\n' + content + '\n' + file;
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<Storage>> in_use;
  {
    const std::scoped_lock lock(mutex);
    std::erase_if(in_use, [](const auto& each) { return each.second.expired(); });
    if (std::shared_ptr<Storage> known = in_use[key].lock()) return {std::move(known), ""};
  }
  const auto storage = std::make_shared<ArchiveStorage>(probe.file);
  if (is_tar(probe)) {
    add_tar_members(probe.file, *storage);
  } else {
    add_zip_members(probe.file, *storage);
  }
  const std::scoped_lock lock(mutex);
  if (!content.empty()) in_use[key] = storage;
  return {storage, ""};
}

std::optional<Location> find_in_archive(const Location& path) {
  Location outer = path;
  Path member;
  while (!outer.exists()) {
    if (!outer.path().has_relative_path()) return std::nullopt;
    member = member.empty() ? Path(outer.filename()) : outer.filename() / member;
    outer = outer.parent_path();
  }
  if (outer == path || !outer.is_file()) return std::nullopt;
  const Probe probe = probe_file(outer.open());
  if (!is_tar(probe) && !starts_like_zip(probe.head)) return std::nullopt;
  if (member.empty()) return outer;
  const Location inside = open_archive(probe) / member;
  return find_in_archive(inside).value_or(inside);
}

Location as_folder(const Location& path) {
  Location found = find_in_archive(path).value_or(path);
  if (!found.is_file()) return found;
  const Probe probe = probe_file(found.open());
  return is_archive(probe) ? open_archive(probe) : found;
}

}  // namespace regraft
