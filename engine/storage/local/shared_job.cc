#include <fcntl.h>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/storage/local/folders.h"
#include "engine/storage/local/staging.h"
#include "engine/storage/local/swap.h"

namespace regraft {
namespace {

void remove_all_but(Disk& disk, const Path& folder, const std::set<Path>& kept) {
  for (const FolderItem& item : Location(folder).list()) {
    const Path path = (folder / item.name).lexically_normal();
    if (kept.contains(path)) continue;
    if (!item.status.is_link) remove_all_but(disk, path, kept);
    disk.remove(path);  // This fails, as intended, for a folder that still holds a kept file.
  }
}

}  // namespace

bool Staging::is_prepared() const { return name_exists(job_folder()); }

// A rank of a failed job may wake at any time. Another job removes this one's folder before it
// makes files of its own, so a file that was opened before this check passed is not the other's.
void Staging::check_not_taken_over() const {
  if (job_ && !is_prepared()) fail_taken_over(display_folder_.string());
}

// A marker file holds the finished file's version on one line, and then the note.
void Staging::mark_finished(const std::string& name, const std::string& note) {
  for (Path folder = path_of(name); folder != staging_;) {
    folder = folder.parent_path();
    sync_folder(disk_, folder);
  }
  const std::string text = version_of(path_of(name)) + '\n' + note;
  const OpenFile marker =
      OpenFile::open(disk_, job_folder() / hash_text(name), O_WRONLY | O_CREAT | O_TRUNC);
  marker.write(0, std::as_bytes(std::span(text)));
  marker.sync();
  sync_folder(disk_, job_folder());
}

std::optional<std::string> Staging::finished_note(const std::string& name, int64_t size_bytes,
                                                  bool only_if_unmodified) const {
  try {
    LocalStorage storage(disk_);
    const std::string text = storage.open(job_folder() / hash_text(name))->read_all();
    if (storage.open(path_of(name))->size_bytes() != size_bytes ||
        (only_if_unmodified && !text.starts_with(version_of(path_of(name)) + '\n'))) {
      return std::nullopt;
    }
    return text.substr(text.find('\n') + 1);
  } catch (const BadInput&) {
    return std::nullopt;
  }
}

void Staging::keep_only(const std::set<std::string>& names) {
  // An unfinished swap still needs its files.
  if (Swap::has_journal(staging_)) return;
  std::set<Path> kept;
  for (const std::string& name : names) {
    kept.insert({job_folder() / hash_text(name), path_of(name).lexically_normal()});
  }
  remove_all_but(disk_, job_folder(), kept);
  remove_all_but(disk_, path_of(""), kept);
}

}  // namespace regraft
