#pragma once

#include <functional>

#include "engine/conventions/pytorch.h"
#include "rules/output/builder.h"

namespace regraft {

// Edits of a checkpoint's tree, by the paths of entries: "epoch", "ema/model", "optimizers/0".

// Makes the maps on the way. Rejects a path through something that is no map.
void set_entry(Checkpoint& checkpoint, const std::string& path, ValueId value);
// Returns whether it was there.
bool remove_entry(Checkpoint& checkpoint, const std::string& path);
// Removes all but these entries and the way to them, and returns the paths that went.
std::vector<std::string> keep_only(Checkpoint& checkpoint, const std::vector<std::string>& paths);

// Rejects a path into an object that cannot be read, and warns of what refers to the entry.
void check_can_remove(Diagnostics& diagnostics, const Checkpoint& checkpoint,
                      const std::string& path, bool is_moved, const Span& span);

// From the old paths of entries to their new ones.
using Moves = std::vector<std::pair<std::string, std::string>>;
// Those under `move`.
Moves moves_of(const Args& keys);
std::string moved_path(const std::string& path, const Moves& moves);
// All move at once. One that is absent is passed over.
void move_entries(Report& report, Checkpoint& output, const Moves& moves);

// Whether `path` is `outer` or lies inside it.
bool is_within(std::string_view path, std::string_view outer);
bool is_within_any(std::string_view path, const std::vector<std::string>& outers);

// Adds the result's tensors to the tree, as a map of the same class as `old`. `label` goes before
// their names in diagnostics.
ValueId add_state_dict(OutputBuilder& builder, const MigratedWeights& result, ValueId old,
                       const LoadedCheckpoint* target, const std::string& label = {});
// Puts the result's tensors into a pickled module, if the builder keeps modules and the names stay.
bool refill_module(OutputBuilder& builder, const MigratedWeights& result, ValueId module,
                   const std::string& label = {});
// For `not-stored`, when a pickled module is written as its state dict.
inline std::string whole_module_text(const std::string& entry) {
  return "the module " + (entry == "/" ? "" : "under " + entry + " ") +
         "as such, which becomes a state dict";
}
// Gives that map the `_metadata` that its modules should have, and returns its new node.
// `target_versions` is empty if there is no target.
ValueId set_module_versions(Tree& tree, ValueId state_dict, const MigratedWeights& result,
                            const std::optional<ModuleVersions>& target_versions,
                            Diagnostics& diagnostics);

// Puts it in the format's own place, and in each copy that the output has.
void write_stamp(OutputBuilder& builder, Stamp stamp);

// The steps of a recipe's `output` section. `keys` are that section.

void choose_options(Compilation& compilation, OutputBuilder& builder,
                    const LoadedCheckpoint& source, const FileOutput& requested, const Args& keys);
// Puts the weights under the entry `to`, in the place of the source's under `from`.
void place_weights(Report& report, Checkpoint& output, const std::string& from,
                   const std::string& to, ValueId weights);
// Those under `drop`, and those of --drop.
std::vector<std::string> dropped_names(const Job& job, const Args& keys);
// `only` and `drop`.
void leave_out_entries(Compilation& compilation, Checkpoint& output, const Args& keys);
// `move`, and then `set`.
void edit_entries(Compilation& compilation, Checkpoint& output, const LoadedCheckpoint& source,
                  const Args& keys);
void rename_classes(Compilation& compilation, OutputBuilder& builder, const Args& keys);
void replace_adapter_config(Report& report, Checkpoint& output, const Json& config);
// Chooses the output's side files, and edits its config.json.
void arrange_side_files(Compilation& compilation, OutputBuilder& builder,
                        const LoadedCheckpoint& source, const LoadedCheckpoint* target,
                        const MigratedWeights& result, const Args& keys,
                        const Location& recipe_folder, bool keeps_training_files);

}  // namespace regraft
