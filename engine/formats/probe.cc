#include "engine/formats/probe.h"

#include <algorithm>

namespace regraft {

Probe probe_path(const Path& path) {
  std::error_code ignored;
  if (is_folder(path)) return {.path = path, .is_folder = true};
  if (!std::filesystem::exists(path, ignored)) return {.path = path};
  return probe_file(open_input(path));
}

Probe probe_file(std::shared_ptr<InputFile> file) {
  constexpr int64_t kHeadBytes = 1024;
  Probe probe{.path = file->path()};
  probe.head = file->read_string(0, std::min(kHeadBytes, file->size_bytes()));
  probe.file = std::move(file);
  return probe;
}

bool is_file(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

bool is_folder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

}  // namespace regraft
