#pragma once

#include "engine/checkpoint/stored.h"

namespace regraft {

// The files of one step of a ZeRO run.
struct ZeroFiles {
  Location folder;
  std::vector<StoredCheckpoint> models;  // One in stages 1 and 2, and one for each rank in stage 3.
  std::vector<StoredCheckpoint> optimizers;
};

// The folder itself, or the one that its `latest` names. Empty if that has no files of DeepSpeed.
std::optional<Location> zero_step_folder(const Location& folder);
// Reads their headers. Throws BadInput for a file that is missing, or a layout that is not known.
ZeroFiles open_zero_files(const Location& step);

[[noreturn]] void fail_zero(const Location& path, std::string_view what);

}  // namespace regraft
