#pragma once

#include "engine/formats/formats.h"

namespace regraft {

// A folder whose model_index.json lists a component with weights. Each such component is read and
// written as a Hugging Face folder, and its name and a `/` go before the names of its tensors.
bool is_pipeline(const Probe& probe);
StoredCheckpoint read_pipeline(const Probe& probe);
OutputLayout lay_out_pipeline(const Checkpoint& output, const WriteOptions& options);

// A component may have been migrated by itself. The pipeline's stamp has the recipes of all, and
// each is written without those that it has not had.
void join_stamps(Checkpoint& pipeline, const std::vector<std::pair<std::string, Stamp>>& stamps);
Stamp stamp_of_component(Stamp whole, const Checkpoint& component);

}  // namespace regraft
