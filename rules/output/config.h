#pragma once

#include "rules/output/output.h"

namespace regraft {

void put_file(Checkpoint& output, SideFile file);

// Applies `output.config` and a cast's new dtype, and warns of what is then stale. `is_renewed`
// says that the config is not the source's.
void edit_config(Compilation& compilation, OutputBuilder& builder, const MigratedWeights& result,
                 const Args& keys, bool is_renewed);

// Each key of `config` that no longer fits the weights, and why. Those in `edited` are the user's.
std::vector<std::pair<std::string, std::string>> find_stale_keys(
    Graph& graph, const MigratedWeights& result, const Json& old_config, const Json& config,
    const std::vector<std::string>& edited);

}  // namespace regraft
