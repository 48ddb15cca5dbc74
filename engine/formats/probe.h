#pragma once

#include <memory>
#include <string>

#include "engine/storage/file_system.h"

namespace regraft {

// What a format is told by.
struct Probe {
  Path path;
  bool is_folder = false;
  std::shared_ptr<InputFile> file{};  // Null for a folder, or where nothing is at the path.
  std::string head{};                 // The file's first bytes.
};

Probe probe_path(const Path& path);
Probe probe_file(std::shared_ptr<InputFile> file);

// These follow links, and are false for what cannot be looked at.
bool is_file(const Path& path);
bool is_folder(const Path& path);

}  // namespace regraft
