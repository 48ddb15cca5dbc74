#pragma once

#include "engine/conventions/megatron.h"
#include "engine/conventions/pytorch.h"
#include "engine/formats/dcp/dcp.h"
#include "engine/formats/formats.h"
#include "engine/formats/probe.h"

namespace regraft {

// True for any text that is of no other known kind.
bool is_description(const Probe& probe);
StoredCheckpoint read_description(const Probe& probe);

// Under `entries`, a map with one of these keys stands for what is not plain data.
namespace description {

inline constexpr const char* kTensor = "$tensor";
inline constexpr const char* kTensors = "$tensors";
inline constexpr const char* kObject = "$object";
inline constexpr const char* kOmitted = "$omitted";
// In the place of a table under kTensors.
inline constexpr const char* kTheWeights = "weights";
inline constexpr const char* kLikeTheWeights = "like-weights";
// Before a key that is a string, although it looks like an integer or starts with `$`.
inline constexpr std::string_view kKeyEscape = "$$";

// The format_details that change a dry run by being there. `traits` lists them.
inline constexpr std::string_view kTraits[] = {kWholeModuleDetail, kDcpAttributesDetail,
                                               kDcpWholeKeysDetail};

// The integer that a key of `entries` spells, if it spells one in the shortest way.
std::optional<int64_t> integer_key(std::string_view key);

}  // namespace description
}  // namespace regraft
