#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/checkpoint/checkpoint.h"

namespace regraft {

using Assignments = std::vector<std::pair<std::string, std::string>>;

// All that a plan depends on, beside its recipes and the files that they name.
struct Job {
  std::vector<Path> sources;
  std::optional<Path> target;
  std::optional<Path> output;
  Assignments params;       // --set, as typed.
  Assignments json_params;  // Values in JSON, which keep their type.
  Assignments inputs;
  std::optional<std::string> weights;
  std::optional<uint64_t> seed;
  std::optional<std::string> format;
  bool dry_run = false;
  bool again = false;
  bool reverse = false;
  std::optional<std::string> from;
  std::optional<std::string> to;
};

struct OpenedCheckpoint {
  const Checkpoint* checkpoint = nullptr;
  int source = 0;  // In its Read expressions.
};

struct OutputFormat {
  std::string name;
  bool is_named = false;  // By the user, and not by an extension or the source.
  bool holds_entries = false;
  bool is_folder = false;
};

// How the compiler reaches checkpoints, of whose formats it knows nothing.
class CheckpointLoader {
 public:
  virtual ~CheckpointLoader() = default;
  // What it returns lasts as long as the shelf. Throws BadInput.
  virtual OpenedCheckpoint open(const Path& path) = 0;
  virtual bool holds(const Path& path) const = 0;
  // A file that a recipe adds to the output. Throws BadInput.
  virtual SideFile side_file(const std::string& name, const Path& path) = 0;
  virtual OutputFormat output_format(const std::optional<std::string>& named,
                                     const std::optional<Path>& path,
                                     const Checkpoint& source) const = 0;
};

}  // namespace regraft
