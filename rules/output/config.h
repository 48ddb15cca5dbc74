#pragma once

#include <set>

#include "rules/output/output.h"

namespace regraft {

void put_file(Checkpoint& output, SideFile file);

// What a recipe asks of one config.
struct ConfigChanges {
  Json edits;  // Under `output.config`. Null if there are none.
  Span span;
  std::optional<Json>
      replaced{};  // The source's config, if a target or a file has taken its place.
};

void set_config_keys(Report& report, Json& config, const ConfigChanges& changes);
// Applies the edits and a cast's new dtype, and warns of what is then stale.
void edit_config(Compilation& compilation, Checkpoint& output, OutputOptions& options,
                 const MigratedWeights& result, ConfigChanges changes);
// The same, and then for the settings of quantization and for the metadata.
void fit_side_files(Compilation& compilation, Checkpoint& output, OutputOptions& options,
                    const MigratedWeights& result, const ConfigChanges& changes);

// Sets general.file_type, if the commonest dtype of the matrices has changed.
std::optional<EntryRow> update_file_type(Json& metadata, const MigratedWeights& result);
// Warns of what llama.cpp would refuse.
void check_for_llama_cpp(Diagnostics& diagnostics, const MigratedWeights& result,
                         const Json& old_metadata, const Json& metadata);

using StaleKeys = std::vector<std::pair<std::string, std::string>>;  // Each with the reason.
// The keys of `config` that do not fit the weights. Those in `edited` are the user's, and are
// doubted only if they are plainly wrong.
StaleKeys find_stale_keys(Graph& graph, const MigratedWeights& result, const Json& old_config,
                          const Json& config, const std::vector<std::string>& edited);

// Warns of side files that hold no tensors, yet may depend on the weights that changed. It looks in
// `folder`, which is empty or ends in "/".
void check_plain_files(Compilation& compilation, const Checkpoint& output,
                       const LoadedCheckpoint& source, const MigratedWeights& result,
                       const Args& keys, const std::string& folder = {});

}  // namespace regraft
