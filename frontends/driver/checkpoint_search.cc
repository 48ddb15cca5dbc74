#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/formats.h"
#include "frontends/driver/upgrade.h"

namespace regraft {

Location backup_marker(const Location& backup) {
  return backup.parent_path() / ("." + backup.filename() + ".regraft-backup");
}

CheckpointSearch::CheckpointSearch(const std::vector<Location>& paths, bool finishes_runs)
    : finishes_runs_(finishes_runs) {
  for (const Location& given : paths) {
    const Location path = given.filename().empty() ? given.parent_path() : given;
    if (!checkpoint_exists(path)) path.open();  // This throws, with the system's reason.
    if (path.is_folder()) {
      visit(path, {FileStatus::Kind::folder});
    } else {
      checkpoints.push_back(path);
    }
  }
  std::ranges::stable_sort(checkpoints, natural_less, &Location::string);
  checkpoints.erase(std::ranges::unique(checkpoints).begin(), checkpoints.end());
}

void CheckpointSearch::visit(const Location& path, const FileStatus& status) {
  if (status.kind != FileStatus::Kind::folder) {
    if (has_checkpoint_ending(path.filename())) checkpoints.push_back(path);
    return;
  }
  if (finishes_runs_) path.storage().finish_interrupted_runs(path.path());
  bool is_checkpoint = true;  // If that cannot be told, its report will say why.
  Diagnostics unreadable;
  attempt<Error>(unreadable, [&] { is_checkpoint = is_checkpoint_folder(path); });
  if (is_checkpoint) checkpoints.push_back(path);
  if (!status.is_link) search_folder(path, is_checkpoint);
}

// A checkpoint's folder may hold others, as Trainer's output holds those of earlier steps.
void CheckpointSearch::search_folder(const Location& folder, bool is_checkpoint) {
  const std::vector<FolderItem> items = folder.storage().list(folder.path());
  const auto is_folder = [](const FolderItem& item) {
    return item.status.kind == FileStatus::Kind::folder;
  };
  std::vector<std::string> others;
  Diagnostics unreadable;
  if (is_checkpoint && std::ranges::any_of(items, [&](const FolderItem& item) {
        return is_folder(item) || item.name.ends_with(".ckpt");
      })) {
    attempt<Error>(unreadable, [&] { others = open_checkpoint(folder).checkpoint.left_out; });
  }
  for (const FolderItem& item : items) {
    const Location path = (folder / item.name).lexically_normal();
    if (item.name.starts_with('.') ||
        (is_checkpoint &&
         std::ranges::count(others, item.name + (is_folder(item) ? "/" : "")) == 0))
      continue;
    if (std::ranges::binary_search(items, backup_marker(path).filename(), {}, &FolderItem::name)) {
      backups.push_back(path);
    } else {
      visit(path, item.status);
    }
  }
}

}  // namespace regraft
