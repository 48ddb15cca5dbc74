#pragma once

#include "rules/output/config.h"

namespace regraft {

// What the rules made of one component of a pipeline, by the names that its own config knows.
MigratedWeights component_view(const MigratedWeights& result, const std::string& component);

// Does for each component what fit_side_files does for a model, and holds model_index.json against
// the components.
void fit_pipeline(Compilation& compilation, OutputBuilder& builder, const LoadedCheckpoint& source,
                  const MigratedWeights& result, const Args& keys,
                  const std::set<std::string>& renewed_files);

}  // namespace regraft
