#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/checkpoint/layout.h"
#include "engine/checkpoint/stored.h"
#include "engine/checkpoint/weights.h"
#include "engine/formats/probe.h"

namespace regraft {

// Reads the headers of a file, a folder, a TensorFlow prefix or state file, or a description.
// The format is told by content. Throws BadInput.
StoredCheckpoint open_checkpoint(const Path& path);
StoredCheckpoint open_checkpoint(const Probe& probe);
// Whether there is something for open_checkpoint to try: a file, a folder or a TensorFlow prefix.
bool checkpoint_exists(const Path& path);

struct WriteOptions {
  std::optional<Path> path;  // A dry run may have none; then the disk is not looked at.
  int64_t shard_size_bytes = 5'000'000'000;
  // The user asked for the format, so it takes its usual form rather than the source's.
  bool format_named = false;
};

std::vector<std::string> writable_formats();
bool format_holds_entries(std::string_view name);
bool format_is_folder(std::string_view name);
// By the extension, else the source's format if that can be written, else torch.
std::string default_format(const std::optional<Path>& output, const Checkpoint& source);

// Lays out `output` in its `format`. Its `weights_entry` is set, and names a map. Side files go
// into a folder's layout, and beside a single file. The layout borrows `output`.
// Throws BadInput for a weight that the format cannot hold.
OutputLayout lay_out(const Checkpoint& output, const WriteOptions& options);

// A description that gives the same dry run as the checkpoint. `config` names the side file that
// recipes see as `config`.
std::string describe(const Checkpoint& checkpoint, const Weights& weights, bool as_json,
                     std::string_view config = "config.json");

}  // namespace regraft
