#pragma once

#include <memory>
#include <string>

#include "engine/storage/storage.h"

namespace regraft {

// What a format is recognized by.
struct Probe {
  Location path;
  bool is_folder = false;
  std::shared_ptr<InputFile> file{};  // Null for a folder, or where nothing is at the path.
  std::string head{};                 // The file's first bytes.
};

Probe probe_path(const Location& path);
Probe probe_file(std::shared_ptr<InputFile> file);

// Whether the file is of a kind that we know and do not read: an LFS pointer, HTML, HDF5.
bool is_refused_kind(const Probe& probe);
// Throws BadInput for what no format took, with whatever its content or name suggests.
[[noreturn]] void refuse(const Probe& probe);

}  // namespace regraft
