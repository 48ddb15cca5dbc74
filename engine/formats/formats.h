#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/checkpoint/layout.h"
#include "engine/checkpoint/stored.h"
#include "engine/checkpoint/weights.h"
#include "engine/conventions/transformers.h"
#include "engine/formats/probe.h"

namespace regraft {

// Reads the headers of a file, a folder, a TensorFlow prefix or state file, or a description.
// It may lie in an archive. The format is recognized by content. Throws BadInput.
StoredCheckpoint open_checkpoint(const Location& path);
StoredCheckpoint open_checkpoint(const Probe& probe);
// The name of the format that would read it. Empty if there is none.
std::string_view recognized_format(const Probe& probe);
// Whether there is something for open_checkpoint to try: a file, a folder or a TensorFlow prefix.
bool checkpoint_exists(const Location& path);

// Whether a folder is one checkpoint, and not just a place for some.
bool is_checkpoint_folder(const Location& folder);

struct WriteOptions {
  std::optional<Location> path;  // A dry run may have none; then the disk is not looked at.
  int64_t shard_size_bytes = 5'000'000'000;
  // The user asked for the format, so it takes its usual form rather than the source's.
  bool format_named = false;
  bool is_in_place = false;
  bool stores_tied_names = false;  // Even in a format that would leave them to the model's code.
  // Where an output tensor's bytes lie in a source file, if the two could share their blocks.
  std::function<std::optional<int64_t>(TensorId)> source_offset_bytes{};
};

std::vector<std::string> writable_formats();
// The format that is `named`, else that of the output's ending, else the source's if that can be
// written, else torch. Throws BadInput.
OutputFormat choose_output_format(const std::optional<std::string>& named,
                                  const std::optional<Location>& output, const Checkpoint& source);

// What a file's name suggests, in any letter case.
bool has_checkpoint_ending(std::string_view file_name);
std::optional<std::string_view> unreadable_format_name(std::string_view file_name);
bool is_exported_model(std::string_view file_name);

// Lays out `output` in its `format`. Its `weights_entry` is set, and names a map. Side files go
// into a folder's layout, and beside a single file. The layout borrows `output`.
// Throws BadInput for a weight that the format cannot hold.
OutputLayout lay_out(const Checkpoint& output, const WriteOptions& options);

// A description that gives the same dry run as the checkpoint. `config` names the side file that
// recipes see as `config`.
std::string describe(const Checkpoint& checkpoint, const Weights& weights, bool as_json,
                     std::string_view config = kConfigFile);

}  // namespace regraft
