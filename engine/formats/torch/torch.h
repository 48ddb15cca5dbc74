#pragma once

#include "engine/formats/formats.h"
#include "engine/formats/probe.h"

namespace regraft {

bool is_torch_zip(const Probe& probe);
// Reads a file from torch.save, or a TorchScript archive.
StoredCheckpoint read_torch_zip(const Probe& probe);
// Does the same for an archive that is embedded in a larger file.
StoredCheckpoint read_torch_range(std::shared_ptr<InputFile> file, int64_t start_bytes,
                                  int64_t size_bytes);

// The legacy format is what torch.save wrote before PyTorch 1.6.
bool is_legacy_torch(const Probe& probe);
StoredCheckpoint read_legacy_torch(const Probe& probe);

OutputLayout lay_out_torch(const Checkpoint& output, const WriteOptions& options);
// Lays out the file that torch.save would write for `root`. It visits only what `root` reaches.
FileLayout lay_out_torch_file(std::string name, const Tree& tree, ValueId root,
                              std::span<const TensorInfo> tensors, const Stamp& stamp);

// The stamp's path in an archive, relative to the archive's top folder.
inline constexpr std::string_view kTorchStampMember = ".regraft/stamp.json";

}  // namespace regraft
