#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/transformers.h"
#include "engine/conventions/weight_files.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/archive/archive.h"

namespace regraft {
namespace {

// A name counts as well as content, so that a damaged checkpoint does not make another the only
// one.
bool is_checkpoint_member(const Location& path, const FileStatus& status) {
  const std::string name = path.filename();
  if (is_training_file(name)) return false;
  if ((has_checkpoint_ending(name) && !has_general_ending(name)) || is_exported_model(name))
    return true;
  if (status.kind != FileStatus::Kind::file) return false;
  const Probe probe = probe_file(path.open());
  const std::string_view format = recognized_format(probe);
  return !format.empty() && format != "description" && !is_archive(probe);
}

struct MemberSearch {
  std::vector<std::string> checkpoints;
  std::vector<std::string> others;

  void search(const Location& folder) {
    if (!recognized_format({folder, true}).empty()) return checkpoints.push_back(folder.path());
    for (const auto& [name, status] : folder.list()) {
      const Location path = folder / name;
      const bool is_folder = status.kind == FileStatus::Kind::folder;
      // A link that can be followed is a second name for what the search meets anyway.
      if (name.starts_with('.') || (status.is_link && status.kind != FileStatus::Kind::other))
        continue;
      if (is_folder) {
        search(path);
      } else {
        (is_checkpoint_member(path, status) ? checkpoints : others).push_back(path.path());
      }
    }
  }
};

}  // namespace

StoredCheckpoint read_archive(const Probe& probe) {
  const Location top = open_archive(probe);
  const std::string path = probe.path.string();
  if ((top / "storages").is_file() && (top / "tensors").is_file() && (top / "pickle").is_file()) {
    throw BadInput(path + " is a tar archive of the earliest PyTorch, which cannot be read",
                   "load it there, and save it again");
  }
  MemberSearch found;
  found.search(top);
  if (found.checkpoints.empty()) {
    throw BadInput(path + " is an archive with no checkpoint that can be read",
                   found.others.empty() ? "check that it is the right one"
                                        : "it has " + list_text(found.others));
  }
  if (found.checkpoints.size() > 1) {
    throw BadInput(fmt::format("{} is an archive of several checkpoints: {}", path,
                               list_text(found.checkpoints, 20)),
                   fmt::format("name one, as in {}, or set source.find",
                               (top / found.checkpoints[0]).string()));
  }
  StoredCheckpoint stored = open_checkpoint(top / found.checkpoints[0]);
  if (!found.others.empty())
    stored.checkpoint.notes.push_back("its archive also has " + list_text(found.others));
  return stored;
}

}  // namespace regraft
