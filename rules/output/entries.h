#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"

namespace regraft {

// Edits of a checkpoint's tree, by the paths of entries: "epoch", "ema/model", "optimizers/0".

// Makes the maps on the way. Rejects a path through something that is no map.
void set_entry(Checkpoint& checkpoint, const std::string& path, ValueId value);
// Returns whether it was there.
bool remove_entry(Checkpoint& checkpoint, const std::string& path);
// Removes all but these entries and the way to them, and returns the paths that went.
std::vector<std::string> keep_only(Checkpoint& checkpoint, const std::vector<std::string>& paths);

// Whether `path` is `outer` or lies inside it.
bool is_within(std::string_view path, std::string_view outer);
bool is_within_any(std::string_view path, const std::vector<std::string>& outers);

// Visits the entries under a node, outermost first, and goes inside those for which `visit` is
// true.
void walk_entries(const Tree& tree, ValueId node, const std::string& path,
                  const std::function<bool(const std::string&, ValueId)>& visit);

}  // namespace regraft
