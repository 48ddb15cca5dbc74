#include <algorithm>

#include "engine/conventions/weight_files.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/archive/archive.h"
#include "engine/formats/formats.h"
#include "frontends/driver/upgrade.h"

namespace regraft {
namespace {

// Torch files are often named .tar too.
bool is_ordinary_tar(const Location& path) {
  bool is_it = false;
  Diagnostics unreadable;  // Then its report will say why.
  attempt<Error>(unreadable, [&] {
    is_it = lower_case(path.extension()) == ".tar" && is_tar(probe_path(path));
  });
  return is_it;
}

}  // namespace

Location backup_marker(const Location& backup) {
  return backup.parent_path() / ("." + backup.filename() + ".regraft-backup");
}

CheckpointSearch::CheckpointSearch(const std::vector<Location>& paths, bool finishes_runs)
    : finishes_runs_(finishes_runs) {
  for (const Location& given : paths) {
    const Location path = given.filename().empty() ? given.parent_path() : given;
    if (finishes_runs_) path.storage().finish_interrupted_runs(path.path());
    if (!checkpoint_exists(path)) path.open();  // This throws, with the system's reason.
    if (path.is_folder()) {
      visit(path, {FileStatus::Kind::folder});
    } else {
      // A TensorFlow checkpoint may be given by the prefix of its files.
      const Location index = path.parent_path() / (path.filename() + ".index");
      checkpoints.push_back(!path.exists() && index.exists() ? index : path);
    }
  }
  std::ranges::stable_sort(checkpoints, natural_less, &Location::string);
  checkpoints.erase(std::ranges::unique(checkpoints).begin(), checkpoints.end());
}

void CheckpointSearch::visit(const Location& path, const FileStatus& status) {
  if (status.kind != FileStatus::Kind::folder) {
    if (has_checkpoint_ending(path.filename()) && !is_training_file(path.filename()) &&
        !is_ordinary_tar(path))
      checkpoints.push_back(path);
    return;
  }
  if (finishes_runs_) path.storage().finish_interrupted_runs(path.path());
  bool is_checkpoint = true;  // If that cannot be told, its report will say why.
  Diagnostics unreadable;
  attempt<Error>(unreadable, [&] { is_checkpoint = is_checkpoint_folder(path); });
  if (is_checkpoint) checkpoints.push_back(path);
  if (entered_.insert(path.real_location().string()).second) search_folder(path, is_checkpoint);
}

void CheckpointSearch::search_folder(const Location& folder, bool is_checkpoint) {
  const std::vector<FolderItem> items = folder.storage().list(folder.path());
  std::optional<Checkpoint> whole;
  // A checkpoint's folder may hold others, as Trainer's output holds those of earlier steps.
  const auto is_another = [&](const FolderItem& item) {
    const bool is_folder = item.status.kind == FileStatus::Kind::folder;
    if (!is_folder && (!has_checkpoint_ending(item.name) || is_training_file(item.name) ||
                       is_copy_of_weights(item.name) || is_ordinary_tar(folder / item.name)))
      return false;
    bool is_it = false;
    Diagnostics unreadable;
    attempt<Error>(unreadable, [&] {
      if (!whole) whole = open_checkpoint(folder).checkpoint;
      is_it = std::ranges::count(whole->left_out, item.name + (is_folder ? "/" : "")) > 0 ||
              (whole->side_file(item.name) &&
               has_steps(open_checkpoint(folder / item.name).checkpoint));
    });
    return is_it;
  };
  for (const FolderItem& item : items) {
    if (item.name.starts_with('.') || (is_checkpoint && !is_another(item))) continue;
    const Location path = (folder / item.name).lexically_normal();
    if (std::ranges::binary_search(items, backup_marker(path).filename(), {}, &FolderItem::name)) {
      backups.push_back(path);
    } else {
      visit(path, item.status);
    }
  }
}

}  // namespace regraft
