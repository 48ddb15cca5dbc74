#pragma once

#include <span>
#include <vector>

#include "engine/checkpoint/layout.h"

namespace regraft {

// A file that one rank can write alone: it holds tensors, or is a copy. The others, such as an
// index, are small and may need every tensor's checksum, so rank 0 writes them last.
inline bool is_shard(const FileLayout& file) { return !file.placements.empty() || file.copy_from; }

// For the diff: "8 shards for 4 ranks", and what to do if some ranks get none.
std::string sharing_note(std::span<const FileLayout> files, int ranks);

// Shares some of the files out by bytes, and returns one rank's, as ascending indices. No two
// shares differ by more than the largest file.
std::vector<size_t> share_of(int rank, int ranks, std::span<const FileLayout> files,
                             std::vector<size_t> wanted);

}  // namespace regraft
