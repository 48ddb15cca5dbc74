#include "engine/ranks/shards.h"

#include <algorithm>
#include <queue>

#include "engine/core/text.h"

namespace regraft {

std::string sharing_note(std::span<const FileLayout> files, int ranks) {
  const int64_t shards =
      std::ranges::count_if(files, [](const FileLayout& file) { return !file.placements.empty(); });
  std::string note = counted(shards, "shard") + " for " + counted(ranks, "rank");
  if (shards >= ranks) return note;
  return note + "; to use every rank, write huggingface or dcp with a smaller `output.shard-size`";
}

std::vector<size_t> shards_for_rank(int rank, int ranks, std::span<const FileLayout> files,
                                    std::vector<size_t> wanted) {
  // Assign the largest files first, each to the rank that has the fewest bytes so far.
  std::ranges::stable_sort(wanted, std::greater(), [&](size_t i) { return files[i].size_bytes; });
  using Load = std::pair<int64_t, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int each = 0; each < ranks; ++each) loads.emplace(0, each);
  std::vector<size_t> share;
  for (const size_t file : wanted) {
    const auto [load_bytes, lightest] = loads.top();
    loads.pop();
    loads.emplace(load_bytes + files[file].size_bytes, lightest);
    if (lightest == rank) share.push_back(file);
  }
  std::ranges::sort(share);
  return share;
}

}  // namespace regraft
