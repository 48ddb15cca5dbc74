#pragma once

#include "engine/checkpoint/layout.h"

namespace regraft {

// What rank 0 needs to know of a shard that another process wrote. Markers alone say what is
// finished: unlike the store's keys, they go when the shards go.
struct Marker {
  std::vector<uint32_t> checksums;  // By placement.
  Diagnostics findings;
};

// The caller has synced the shard. Throws OutsideFailure.
void write_marker(PendingOutput& output, const FileLayout& shard, const Marker& marker);
// Empty unless the marker is whole and its shard is there. A network file system may set a file's
// time late, so ask for an untouched shard only after a restart.
std::optional<Marker> read_marker(const PendingOutput& output, const FileLayout& shard,
                                  bool only_if_untouched);
// Removes all but the finished shards that nothing has touched since. Returns the indices of the
// shards that are yet to be written.
std::vector<size_t> keep_only_finished(PendingOutput& output, const OutputLayout& layout);

}  // namespace regraft
