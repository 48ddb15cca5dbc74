#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/checkpoint/layout.h"
#include "engine/checkpoint/weights.h"
#include "engine/formats/formats.h"

namespace regraft {

// The sum of two sizes of an output. Throws BadInput for one that no disk could hold.
int64_t add_output_bytes(int64_t a, int64_t b);
inline int64_t round_up(int64_t bytes, int64_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

// A layout with no files yet, for an output that is one or more files, or a folder.
OutputLayout layout_beside(const WriteOptions& options);
OutputLayout layout_inside(const WriteOptions& options);
// The last part of the output's path.
std::string output_name(const WriteOptions& options);
FileLayout file_with_content(std::string name, std::string content);

// For formats without entries: the output's weights. The entries go to `layout.not_stored`.
std::vector<Weight> flat_weights(const Checkpoint& output, OutputLayout& layout);
// Lists safetensors' metadata in `layout.not_stored`.
void leave_out_metadata(const Checkpoint& output, OutputLayout& layout);
// Lists the module versions that matter there too.
void leave_out_module_versions(const Checkpoint& output, OutputLayout& layout);
// Moves the weights that are no tensors to `layout.not_stored`.
void leave_out_other_values(std::vector<Weight>& weights, OutputLayout& layout);
// Whether a weight is a description's stand-in for a value that is no tensor, in a checkpoint of
// `format`. That format held it, and so can again.
bool is_carried_unseen(const Checkpoint& output, const Weight& weight, std::string_view format);

[[noreturn]] void fail_dtype(std::string_view format, std::string_view name, DType dtype);

// For items of these sizes, in order: where each shard ends. There is at least one.
std::vector<size_t> shard_ends(std::span<const int64_t> sizes_bytes, int64_t shard_size_bytes);

}  // namespace regraft
