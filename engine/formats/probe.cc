#include "engine/formats/probe.h"

#include <algorithm>

namespace regraft {

Probe probe_path(const Location& path) {
  const FileStatus::Kind kind = path.status().kind;
  if (kind == FileStatus::Kind::file || kind == FileStatus::Kind::other)
    return probe_file(path.open());
  return {.path = path, .is_folder = kind == FileStatus::Kind::folder};
}

Probe probe_file(std::shared_ptr<InputFile> file) {
  constexpr int64_t kHeadBytes = 1024;
  Probe probe{.path = file->path()};
  probe.head = file->read_string(0, std::min(kHeadBytes, file->size_bytes()));
  probe.file = std::move(file);
  return probe;
}

}  // namespace regraft
