#pragma once

#include "engine/storage/storage.h"

namespace regraft {

// Whether a file starts as those of gzip, bzip2, xz or Zstandard do.
bool starts_compressed(std::string_view head);

// Unpacks such a file into a temporary one, and checks its checksums. `check_head` sees the first
// bytes before any are written, and may throw. Throws BadInput.
std::shared_ptr<InputFile> decompress(std::shared_ptr<InputFile> file,
                                      const std::function<void(std::string_view)>& check_head);

}  // namespace regraft
