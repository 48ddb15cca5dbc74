#pragma once

#include <cstdint>
#include <string>

#include "engine/io/file_system.h"

namespace regraft {

// The first `size_bytes` of a raw deflate stream. Throws BadInput if it is damaged or shorter.
std::string inflate_prefix(const InputFile& file, int64_t offset_bytes, int64_t stored_bytes,
                           int64_t size_bytes);

}  // namespace regraft
