#include "engine/storage/local/swap.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <set>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/platform/open_file.h"
#include "engine/storage/local/folders.h"
#include "engine/storage/storage.h"

namespace regraft {
Swap::Swap(Disk& disk, Path staging, const Destination& destination)
    : disk_(&disk), staging_(std::move(staging)), folder_(destination.folder) {
  std::set<std::string> names;
  for (const DestinationFile& file : destination.files) {
    names.insert(file.name);
    items_.push_back({file.name, file.entry_point, true, version_of(folder_ / file.name)});
  }
  // An old index may be among the obsolete files, so they are treated as entry points.
  for (const std::string& name : destination.obsolete) {
    std::error_code ignored;
    if (names.insert(name).second && !is_directory(symlink_status(folder_ / name, ignored))) {
      items_.push_back({name, true, false, version_of(folder_ / name)});
    }
  }
}

bool Swap::has_journal(const Path& staging) { return name_exists(staging / "journal"); }

// The journal is a list of NUL-terminated fields. The first is the output folder, relative to the
// staging folder's parent. Then come each item's name, flags and old version.
void Swap::begin() const {
  std::string text = folder_.lexically_relative(staging_.parent_path()).string() + '\0';
  for (const Item& item : items_) {
    text += fmt::format("{1}{0}{2:d}{3:d}{0}{4}{0}", '\0', item.name, item.entry_point,
                        item.written, item.old_version);
  }
  const OpenFile file = OpenFile::open(*disk_, staging_ / "draft", O_WRONLY | O_CREAT | O_TRUNC);
  file.write(0, std::as_bytes(std::span(text)));
  file.sync();
  if (disk_->rename(staging_ / "draft", staging_ / "journal", Disk::Rename::replace) != 0) {
    throw_system_failure("write", staging_ / "journal");
  }
  sync_folder(*disk_, staging_);
  sync_folder(*disk_, staging_.parent_path());
}

std::optional<Swap> Swap::resume(Disk& disk, const Path& staging) {
  if (!has_journal(staging)) return std::nullopt;
  const std::vector<std::string> fields =
      split(LocalStorage(disk).open(staging / "journal")->read_all(), '\0');
  const auto refuse = [&](const std::string& cause) {
    return BadInput(
        fmt::format("cannot finish the interrupted run in {}: {}", staging.string(), cause),
        "take what you need from its folders `old` and `new`, then delete it");
  };
  if (fields.size() % 3 != 2 || (fields[0] != "." && !stays_inside(fields[0]))) {
    throw refuse("its journal is damaged");
  }
  Swap swap(disk, staging);
  swap.folder_ = staging.parent_path() / fields[0];
  for (size_t i = 1; i + 3 < fields.size(); i += 3) {
    const std::string& flags = fields[i + 1];
    if (!stays_inside(fields[i]) || flags.size() != 2) throw refuse("its journal is damaged");
    const Item item{fields[i], flags[0] == '1', flags[1] == '1', fields[i + 2]};
    const std::string version = version_of(swap.folder_ / item.name);
    if (!swap.is_moved_in(item) && !version.empty() && version != item.old_version) {
      throw refuse(fmt::format("{} has been written since", item.name));
    }
    swap.items_.push_back(item);
  }
  return swap;
}

bool Swap::is_moved_in(const Item& item) const {
  return item.written && !name_exists(staging_ / "new" / item.name);
}

template <class Chosen>
void Swap::move_items(const Path& from, const Path& to, bool entry_points, Chosen chosen) const {
  std::set<Path> touched;
  for (const Item& item : items_) {
    const Path source = from / item.name;
    const Path target = to / item.name;
    if (item.entry_point != entry_points || !chosen(item) || !name_exists(source)) continue;
    for (const Path& made : make_folders(*disk_, target.parent_path())) {
      touched.insert(made.parent_path());
    }
    if (disk_->rename(source, target, Disk::Rename::replace) != 0) {
      throw_system_failure("replace", folder_ / item.name);
    }
    touched.insert({source.parent_path(), target.parent_path()});
  }
  for (const Path& folder : touched) sync_folder(*disk_, folder);
}

void Swap::forward(const Path& folder) const {
  const auto is_old = [&](const Item& item) { return !is_moved_in(item); };
  const auto any = [](const Item&) { return true; };
  for (const bool entry : {true, false}) move_items(folder, staging_ / "old", entry, is_old);
  for (const bool entry : {false, true}) move_items(staging_ / "new", folder, entry, any);
}

void Swap::backward(const Path& folder) const {
  const auto is_new = [&](const Item& item) { return is_moved_in(item); };
  const auto any = [](const Item&) { return true; };
  for (const bool entry : {true, false}) move_items(folder, staging_ / "new", entry, is_new);
  for (const bool entry : {false, true}) move_items(staging_ / "old", folder, entry, any);
}

void Swap::end() const {
  if (!remove_tree(*disk_, staging_ / "journal")) {
    throw_system_failure("remove", staging_ / "journal");
  }
  sync_folder(*disk_, staging_);
}

}  // namespace regraft
