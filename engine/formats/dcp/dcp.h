#pragma once

#include "engine/formats/formats.h"
#include "engine/formats/probe.h"

namespace regraft {

// A folder of torch.distributed.checkpoint, or its metadata file.
bool is_dcp(const Probe& probe);
StoredCheckpoint read_dcp(const Probe& probe);
OutputLayout lay_out_dcp(const Checkpoint& output, const WriteOptions& options);

inline constexpr const char* kDcpMetadataName = ".metadata";
// One more attribute of the Metadata object, which the loader ignores.
inline constexpr std::string_view kDcpStampAttribute = "regraft_stamp";

// In the format_details of every source of this format: the keys of its maps and lists that were
// saved as one item, one a line.
inline constexpr const char* kDcpWholeKeysDetail = "dcp-whole-keys";
// Present if the source was saved with flatten_state_dict=False, as Megatron saves.
inline constexpr const char* kDcpUnflattenedDetail = "dcp-unflattened";

}  // namespace regraft
