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

}  // namespace regraft
