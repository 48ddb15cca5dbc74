#pragma once

#include <span>
#include <vector>

#include "engine/checkpoint/layout.h"

namespace regraft {

// A shard is a file that one rank can write alone: it holds tensors, or is a copy. Other files,
// such as an index, are small and may need every tensor's checksum, so rank 0 writes them last.
inline bool is_shard(const FileLayout& file) { return !file.placements.empty() || file.copy_from; }

// A note for the report, such as "8 shards for 4 ranks", with advice if some ranks get none.
std::string sharing_note(std::span<const FileLayout> files, int ranks);

// Balances the `wanted` files across the ranks by size, and returns one rank's file indices in
// ascending order. Two ranks' totals never differ by more than the largest file.
std::vector<size_t> shards_for_rank(int rank, int ranks, std::span<const FileLayout> files,
                                    std::vector<size_t> wanted);

}  // namespace regraft
