#pragma once

#include <map>
#include <span>
#include <string>

#include "engine/formats/formats.h"
#include "engine/formats/probe.h"

namespace regraft {

bool is_safetensors(const Probe& probe);
StoredCheckpoint read_safetensors(const Probe& probe);
OutputLayout lay_out_safetensors(const Checkpoint& output, const WriteOptions& options);

using Metadata = std::map<std::string, std::string>;

// What every file of an output with these weights says about itself, the stamp included.
Metadata safetensors_metadata(const Checkpoint& output, std::span<const Weight> weights);
// One file, of weights that are all tensors.
FileLayout lay_out_safetensors_file(std::string name, const Checkpoint& output,
                                    std::span<const Weight> weights, const Metadata& metadata,
                                    const WriteOptions& options);

}  // namespace regraft
