#pragma once

#include <memory>
#include <string>

#include "engine/storage/storage.h"

namespace regraft {

// The facts about a path that are used to detect its format.
struct Probe {
  Location path;
  bool is_folder = false;
  std::shared_ptr<InputFile> file{};  // Null for a folder, or if the path does not exist.
  std::string head{};                 // The file's first bytes.
};

Probe probe_path(const Location& path);
Probe probe_file(std::shared_ptr<InputFile> file);

// Whether the file is of a known but unsupported kind, such as an LFS pointer, HTML or HDF5.
bool is_refused_kind(const Probe& probe);
// Throws BadInput for a path that no format recognized, with a hint from its content or name.
[[noreturn]] void refuse(const Probe& probe);

}  // namespace regraft
