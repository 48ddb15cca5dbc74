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

}  // namespace regraft
