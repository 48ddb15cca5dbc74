#pragma once

namespace regraft {

// A key of Checkpoint::format_details: the attributes that Megatron adds to a DCP's metadata.
inline constexpr const char* kDcpAttributesDetail = "dcp-attributes";

}  // namespace regraft
