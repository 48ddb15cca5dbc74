#pragma once

#include "engine/formats/formats.h"
#include "engine/formats/probe.h"

namespace regraft {

bool is_torch_zip(const Probe& probe);
// A file of torch.save, or a TorchScript archive.
StoredCheckpoint read_torch_zip(const Probe& probe);
// The same, where the archive is only a range of the file.
StoredCheckpoint read_torch_range(std::shared_ptr<InputFile> file, int64_t start_bytes,
                                  int64_t size_bytes);

// What torch.save wrote before PyTorch 1.6.
bool is_legacy_torch(const Probe& probe);
StoredCheckpoint read_legacy_torch(const Probe& probe);

OutputLayout lay_out_torch(const Checkpoint& output, const WriteOptions& options);
// The file that torch.save would make of one node. Its cost is that of what the node reaches.
FileLayout lay_out_torch_file(std::string name, const Tree& tree, ValueId root,
                              std::span<const TensorInfo> tensors, const Stamp& stamp);

// Where in an archive, under its prefix, the stamp is.
inline constexpr std::string_view kTorchStampMember = ".regraft/stamp.json";

}  // namespace regraft
