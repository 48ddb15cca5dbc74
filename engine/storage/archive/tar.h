#pragma once

#include "engine/storage/archive/archive_storage.h"

namespace regraft {

// Whether a file starts as a tar does, or is compressed and so may hold one.
bool may_be_tar(std::string_view head);
// Adds the members of such a file. A compressed one is unpacked first. Throws BadInput.
void add_tar_members(std::shared_ptr<InputFile> file, ArchiveStorage& storage);

}  // namespace regraft
