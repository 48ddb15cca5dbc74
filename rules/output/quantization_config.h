#pragma once

#include "rules/output/output.h"

namespace regraft {

// Rewrites, writes or removes the quantization_config, and the files that repeat it.
void update_quantization(Report& report, Checkpoint& output, const MigratedWeights& result);
// Warns if it then does not fit the weights.
void check_quantization(Diagnostics& diagnostics, const Checkpoint& output,
                        const MigratedWeights& result);

// What the two share. A `view` is the result's plain view.

inline constexpr const char* kComfyMetadataKey = "_quantization_metadata";
bool is_plain_layer(const Tensor& tensor);
// Whether a plain layer is new, or was quantized.
bool has_become_plain(const Tensor& tensor, const MigratedWeights& view);
// Those that a config must speak of. GGUF has none, and ComfyUI's FP8 needs none.
std::vector<const Tensor*> configured_weights(const MigratedWeights& view);
// Whether the source had quantized weights, and nothing is left of them.
bool has_lost_its_scheme(const MigratedWeights& view);
// The settings that tell how codes are read.
Json reading_of(const Json& settings);
// A linear layer whose name or class a loader may see otherwise than the checkpoint says, or null.
const Tensor* unfamiliar_layer(const MigratedWeights& view);

}  // namespace regraft
