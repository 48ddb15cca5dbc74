#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/formats/probe.h"

namespace regraft {

// The text file that names a folder's latest checkpoint, and those before it.
struct StateFile {
  std::string latest;
  std::vector<std::string> all;
  // A CheckpointManager lists only those that are newer than `last_preserved`. A Saver writes
  // neither. They are seconds, kept as they are spelt.
  std::vector<std::string> timestamps{};
  std::string last_preserved{};

  // Lists the checkpoint last, in the place of any other of its name.
  void make_latest(const std::string& prefix);
};

inline constexpr const char* kStateFileName = "checkpoint";

bool is_state_file(const Probe& probe);
// Throws BadInput.
StateFile read_state_file(const Probe& probe);
std::string state_file_text(const StateFile& state);

inline constexpr std::string_view kIndexExtension = ".index";

// The index of the checkpoint that a probe leads to. Throws BadInput.
Probe find_index(const Probe& probe);

}  // namespace regraft
