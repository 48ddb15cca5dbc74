#pragma once

#include "engine/conventions/gguf.h"
#include "engine/formats/formats.h"

namespace regraft {

// Among the format's details: the type of each key, as a JSON table.
inline constexpr const char* kGgufTypesDetail = "gguf-types";

bool is_gguf(const Probe& probe);
// Of a split, the first file is given, and all are read.
StoredCheckpoint read_gguf(const Probe& probe);
OutputLayout lay_out_gguf(const Checkpoint& output, const WriteOptions& options);

}  // namespace regraft
