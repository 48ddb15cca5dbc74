#include "engine/formats/tensorflow/prefix.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/folder.h"
#include "engine/formats/tensorflow/state_file.h"
#include "engine/formats/tensorflow/table.h"
#include "engine/formats/tensorflow/tensorflow.h"
#include "engine/storage/folders.h"

namespace regraft {
namespace {

Path index_of(const Path& prefix) { return prefix.string() + std::string(kIndexExtension); }

std::vector<std::string> prefixes_in(const Path& folder) {
  std::vector<std::string> prefixes;
  for (const std::string& name : folder_names(folder)) {
    if (name.ends_with(kIndexExtension)) prefixes.push_back(Path(name).stem().string());
  }
  std::ranges::sort(prefixes, natural_less);
  return prefixes;
}

// The index for a prefix, or for another of a checkpoint's files.
std::optional<Path> index_beside(const Path& path) {
  const std::string extension = path.extension().string();
  const bool is_part = extension == ".meta" || extension.starts_with(".data-");
  const Path index = index_of(is_part ? path.parent_path() / path.stem() : path);
  if (path.filename() == "saved_model.pb")
    return index_beside(path.parent_path() / "variables/variables");
  return is_file(index) ? std::optional(index) : std::nullopt;
}

std::optional<Probe> state_file_in(const Path& folder) {
  if (!is_file(folder / kStateFileName)) return std::nullopt;
  Probe probe = probe_path(folder / kStateFileName);
  return is_state_file(probe) ? std::optional(std::move(probe)) : std::nullopt;
}

// The path is often absolute, and from another machine. It is never followed out of the folder.
Path index_from_state(const Probe& probe) {
  const Path folder = probe.path.parent_path();
  const std::string latest = read_state_file(probe).latest;
  const std::string base_name = latest.substr(latest.find_last_of("/\\") + 1);
  std::error_code ignored;
  const Path relative =
      Path(latest).is_absolute()
          ? Path(latest).lexically_relative(
                std::filesystem::absolute(probe.path, ignored).lexically_normal().parent_path())
          : Path(latest);
  for (const std::string& name : {base_name, relative.string()}) {
    if (!stays_inside(name)) continue;
    if (is_file(index_of(folder / name))) return index_of(folder / name);
    if (is_file(folder / name)) return folder / name;  // The V1 format, to be refused by name.
  }
  const std::vector<std::string> present = prefixes_in(folder);
  throw BadInput(
      fmt::format("{} names {}, which is not in its folder", probe.path.string(), latest),
      present.empty() ? "there is no other checkpoint there; name one by its own path"
                      : "name one of those that are there: " + list_text(present, 20));
}

Path index_in_folder(const Path& folder) {
  if (const auto index = index_beside(folder / "variables/variables")) return *index;
  if (const auto state = state_file_in(folder)) return index_from_state(*state);
  const std::vector<std::string> present = prefixes_in(folder);
  if (present.size() == 1) return index_of(folder / present[0]);
  throw BadInput(
      fmt::format("{} has several TensorFlow checkpoints, and no `checkpoint` file to choose",
                  folder.string()),
      "name one of them: " + list_text(present, 20));
}

}  // namespace

bool is_tensorflow(const Probe& probe) {
  const Path& path = probe.path;
  if (probe.is_folder) {
    return index_beside(path / "variables/variables") || state_file_in(path) ||
           !prefixes_in(path).empty();
  }
  if (!probe.file) return index_beside(path).has_value();
  const bool is_binary = probe.head.find('\0') != std::string::npos;
  return is_state_file(probe) || has_table_magic(*probe.file) || index_beside(path) ||
         (is_binary && path.extension() == kIndexExtension);
}

Probe find_index(const Probe& probe) {
  if (probe.is_folder) return probe_path(index_in_folder(probe.path));
  if (is_state_file(probe)) return probe_path(index_from_state(probe));
  const std::optional<Path> index = index_beside(probe.path);
  return index ? probe_path(*index) : probe;
}

}  // namespace regraft
