#pragma once

#include "engine/formats/formats.h"
#include "engine/storage/archive/archive_storage.h"

namespace regraft {

bool is_tar(const Probe& probe);
// False for a zip that PyTorch wrote.
bool is_zip_of_files(const Probe& probe);
// Reads the only checkpoint that it holds.
StoredCheckpoint read_archive(const Probe& probe);

// Whether a file is in no format but tar or zip.
bool is_archive(const Probe& probe);
// The top folder inside a tar or a zip.
Location open_archive(const Probe& probe);
// What FILE/MEMBER names. Empty unless the path goes through an archive.
std::optional<Location> find_in_archive(const Location& path);
// The folder that an archive, or a path through one, stands for. Any other path stays as it is.
Location as_folder(const Location& path);

void add_zip_members(const std::shared_ptr<InputFile>& file, ArchiveStorage& storage);

}  // namespace regraft
