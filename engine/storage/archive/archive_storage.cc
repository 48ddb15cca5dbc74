#include "engine/storage/archive/archive_storage.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"

namespace regraft {
namespace {

// As unpacking does, this takes off a leading `/`.
std::string member_name(std::string_view stored) {
  return Path(stored).relative_path().lexically_normal();
}

}  // namespace

void ArchiveStorage::add(std::string_view name, ArchiveMember member) {
  constexpr size_t kMaxPathBytes = 4096;
  constexpr int64_t kBytesPerMember = 256;
  const auto refuse = [&](const std::string& what) {
    throw BadInput(fmt::format("the archive {} has {}", file_->path().string(), what),
                   "pack the checkpoint anew, from inside its folder");
  };
  if (name.size() + member.link.size() > kMaxPathBytes ||
      std::ranges::count(name, '/') > kMaxNesting)
    refuse("a member whose name is too long or too deep");
  held_bytes_ += kBytesPerMember + std::ssize(name) + std::ssize(member.link);
  if (held_bytes_ > kMaxHeaderBytes) refuse("too many members");
  file_->check_inflation(held_bytes_);

  const std::string own = member_name(name);
  if (!stays_inside(own)) refuse("a member outside itself: " + printable(name));
  // macOS packs a file's attributes under such a name, and they are no file of the user's.
  if (Path(own).filename().string().starts_with("._")) return;
  bool is_both = has_folder(own);
  for (size_t slash = own.find('/'); slash != std::string::npos; slash = own.find('/', slash + 1))
    is_both |= members_.contains(own.substr(0, slash));
  if (is_both) refuse("a file and a folder of one name, at " + printable(own));
  members_[own] = std::move(member);
}

void ArchiveStorage::add_hard_link(std::string_view name, std::string_view earlier) {
  const auto found = members_.find(member_name(earlier));
  add(name,
      found == members_.end() ? ArchiveMember{.other_kind = "a link to no member"} : found->second);
}

std::string ArchiveStorage::url_of(const Path& path) const {
  return file_->path().string() + (path.empty() ? "" : "/" + path.string());
}

std::optional<Path> ArchiveStorage::follow(const Path& path) const {
  constexpr int kMaxLinks = 16;
  std::deque<Path> rest(path.begin(), path.end());
  Path done;
  for (int links = 0; !rest.empty();) {
    const Path part = std::move(rest.front());
    rest.pop_front();
    if (part.empty() || part == ".") continue;
    if (part.is_absolute() || (part == ".." && done.empty())) return std::nullopt;
    const auto found = members_.find(done / part);
    if (found == members_.end() || found->second.link.empty()) {
      done = part == ".." ? done.parent_path() : done / part;
      continue;
    }
    const Path target = found->second.link;
    rest.insert(rest.begin(), target.begin(), target.end());
    if (++links > kMaxLinks || std::ssize(rest) > 2 * kMaxNesting) return std::nullopt;
  }
  return done;
}

bool ArchiveStorage::has_folder(const std::string& name) const {
  const auto first = members_.lower_bound(name + "/");
  return name.empty() || (first != members_.end() && first->first.starts_with(name + "/"));
}

FileStatus ArchiveStorage::status(const Path& path) const {
  using Kind = FileStatus::Kind;
  const auto own = members_.find(follow(path.parent_path()).value_or("/") / path.filename());
  const bool is_link = own != members_.end() && !own->second.link.empty();
  if (const std::optional<Path> real = follow(path)) {
    if (has_folder(*real)) return {Kind::folder, is_link};
    const auto found = members_.find(*real);
    if (found != members_.end()) return {found->second.locate ? Kind::file : Kind::other, is_link};
  }
  // A link to nothing here may stand for a file of the model, and so must not seem absent.
  return {is_link ? Kind::other : Kind::absent, is_link};
}

std::vector<FolderItem> ArchiveStorage::list(const Path& folder) const {
  const std::optional<Path> real = follow(folder);
  if (!real || !has_folder(*real)) throw BadInput(url_of(folder) + " is no folder");
  const std::string prefix = *real / "";
  std::vector<FolderItem> items;
  auto next = members_.lower_bound(prefix);
  while (next != members_.end() && next->first.starts_with(prefix)) {
    const size_t slash = next->first.find('/', prefix.size());
    const std::string inner = next->first.substr(0, slash);
    items.push_back({inner.substr(prefix.size()), status(inner)});
    next = slash == std::string::npos ? std::next(next)
                                      : members_.lower_bound(inner + static_cast<char>('/' + 1));
  }
  std::ranges::sort(items, {}, &FolderItem::name);
  return items;
}

std::shared_ptr<InputFile> ArchiveStorage::open(const Location& location) {
  const std::optional<Path> real = follow(location.path());
  const auto found = real ? members_.find(*real) : members_.end();
  if (found == members_.end()) {
    if (location.is_folder())
      throw BadInput(location.string() + " is a folder, not a file", "name a file in it");
    if (!real || location.exists()) {
      throw BadInput(location.string() + " leads to nothing inside its archive",
                     "pack the files themselves in the place of links, as `tar -h` does");
    }
    const std::vector<std::string> names = location.parent_path().list_names();
    throw BadInput(location.string() + " does not exist",
                   names.empty() ? "check the path" : "its folder has " + list_text(names));
  }
  if (!found->second.locate) {
    throw BadInput(
        fmt::format("{} is {}, which is not read", location.string(), found->second.other_kind),
        "unpack the archive, and name the checkpoint inside");
  }
  const std::scoped_lock lock(mutex_);
  if (!located_.contains(found->first)) located_.emplace(found->first, found->second.locate());
  return member_file(location, file_, located_.at(found->first));
}

void ArchiveStorage::check_is_writable(const Path& /*output*/) const {
  throw BadInput(file_->path().string() + " is an archive, which is only read",
                 "write the output outside it");
}

void ArchiveStorage::check_destination(const Destination& destination) const {
  check_is_writable(destination.folder);
}

std::unique_ptr<PendingOutput> ArchiveStorage::begin_output(
    const Destination& destination, const std::optional<SharedJob>& /*job*/) {
  check_destination(destination);
  return nullptr;
}

}  // namespace regraft
