#pragma once

#include "engine/formats/formats.h"
#include "engine/formats/probe.h"

namespace regraft {

// A folder as save_pretrained writes it, or the index of one.
bool is_huggingface(const Probe& probe);
StoredCheckpoint read_huggingface(const Probe& probe);
OutputLayout lay_out_huggingface(const Checkpoint& output, const WriteOptions& options);

// An index's file for each tensor. Throws BadInput.
std::map<std::string, std::string> read_weight_map(const Location& index, Json* metadata = nullptr);

// A key of Checkpoint::format_details: what the weights would be called if they were one file.
inline constexpr const char* kWeightsFileDetail = "weights-file";
// Two more: an index's `metadata` as JSON, and the number of elements that its shards held.
inline constexpr const char* kIndexMetadataDetail = "index-metadata";
inline constexpr const char* kElementCountDetail = "element-count";

}  // namespace regraft
