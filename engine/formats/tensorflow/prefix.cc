#include <fmt/format.h>

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/tensorflow/state_file.h"
#include "engine/formats/tensorflow/table.h"
#include "engine/formats/tensorflow/tensorflow.h"
#include "engine/storage/storage.h"

namespace regraft {
namespace {

Location index_of(const Location& prefix) {
  return prefix.with_path(prefix.path().string() + std::string(kIndexExtension));
}

std::vector<std::string> prefixes_in(const Location& folder) {
  std::vector<std::string> prefixes;
  for (const std::string& name : folder.list_names()) {
    if (name.ends_with(kIndexExtension)) prefixes.push_back(Path(name).stem().string());
  }
  std::ranges::sort(prefixes, natural_less);
  return prefixes;
}

// Finds the index, given a checkpoint's prefix or another of its files.
std::optional<Location> index_beside(const Location& path) {
  const std::string extension = path.extension();
  const bool is_part = extension == ".meta" || extension.starts_with(".data-");
  const Location index = index_of(is_part ? path.parent_path() / path.path().stem() : path);
  if (path.filename() == "saved_model.pb")
    return index_beside(path.parent_path() / "variables/variables");
  return index.is_file() ? std::optional(index) : std::nullopt;
}

std::optional<Probe> state_file_in(const Location& folder) {
  if (!(folder / kStateFileName).is_file()) return std::nullopt;
  Probe probe = probe_path(folder / kStateFileName);
  return is_state_file(probe) ? std::optional(std::move(probe)) : std::nullopt;
}

// The recorded path is often absolute and from another machine, so look only inside the folder.
Location index_from_state(const Probe& probe) {
  const Location folder = probe.path.parent_path();
  const std::string latest = read_state_file(probe).latest;
  const std::string base_name = latest.substr(latest.find_last_of("/\\") + 1);
  const Path relative = Path(latest).is_absolute()
                            ? Path(latest).lexically_relative(folder.absolute().path())
                            : Path(latest);
  for (const std::string& name : {base_name, relative.string()}) {
    if (!stays_inside(name)) continue;
    if (index_of(folder / name).is_file()) return index_of(folder / name);
    if ((folder / name).is_file()) return folder / name;  // The reader will report this V1 file.
  }
  const std::vector<std::string> present = prefixes_in(folder);
  throw BadInput(
      fmt::format("{} names {}, which is not in its folder", probe.path.string(), latest),
      present.empty() ? "there is no other checkpoint there; name one by its own path"
                      : "name one of those that are there: " + list_text(present, 20));
}

Location index_in_folder(const Location& folder) {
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
  const Location& path = probe.path;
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
  const std::optional<Location> index = index_beside(probe.path);
  return index ? probe_path(*index) : probe;
}

}  // namespace regraft
