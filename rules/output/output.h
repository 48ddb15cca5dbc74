#pragma once

#include <functional>

#include "rules/output/builder.h"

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

// Adds the result's tensors to the tree, as a map of the same class as `old`, with its `_metadata`
// following the renames. `label` goes before names in diagnostics.
ValueId add_state_dict(OutputBuilder& builder, const MigratedWeights& result, ValueId old,
                       const std::string& label = {});

// The steps of a recipe's `output` section. `keys` are that section.

void choose_options(Compilation& compilation, OutputBuilder& builder, const FileOutput& requested,
                    const Args& keys);
// Puts the weights under the entry `to`, in the place of the source's under `from`.
void place_weights(Report& report, Checkpoint& output, const std::string& from,
                   const std::string& to, ValueId weights);
// `only`, `drop` and `set`.
void edit_entries(Report& report, Checkpoint& output, const Args& keys);
// Chooses the output's side files, and edits its config.json.
void arrange_side_files(Compilation& compilation, OutputBuilder& builder,
                        const LoadedCheckpoint& source, const LoadedCheckpoint* target,
                        const MigratedWeights& result, const Args& keys,
                        const Location& recipe_folder);

}  // namespace regraft
