#pragma once

namespace regraft {

// In format_details: the attributes that a trainer added to a distributed checkpoint's metadata, as
// a pickled dict. Megatron's `mcore_data` holds names and shapes of tensors.
inline constexpr const char* kDcpAttributesDetail = "dcp-attributes";

// The attribute in which Megatron notes the chunks that each rank wrote. If they match its next
// save, it uses the loaded metadata again, so this must go when the chunks change.
inline constexpr const char* kMegatronPlansAttribute = "all_local_plans";

}  // namespace regraft
