#pragma once

#include <string>
#include <vector>

#include "rules/sources/job.h"
#include "rules/syntax/arguments.h"

namespace regraft {

// The checkpoints that `find` and `last` pick in a folder; the path itself if it is no folder or
// there is no `find`. Empty only under `absent: initialize`.
std::vector<Path> find_checkpoints(const Path& given, const Args& keys,
                                   const CheckpointLoader& loader);

// How many files `find` would give, as far as the recipe tells.
size_t expected_file_count(const Args& keys);

// Rejects a path that would lead out of its folder.
Path path_inside(const std::string& path, const Span& span);

}  // namespace regraft
