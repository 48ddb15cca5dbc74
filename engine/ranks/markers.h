#pragma once

#include "engine/checkpoint/layout.h"

namespace regraft {

// What rank 0 needs to know about a finished shard. Markers are kept with the shards, not in the
// store, so that deleting the shards deletes their markers too.
struct Marker {
  std::vector<uint32_t> checksums;  // One for each of the shard's placements.
  Diagnostics findings;
};

// The caller must have synced the shard. Throws OutsideFailure.
void write_marker(PendingOutput& output, const FileLayout& shard, const Marker& marker);
// Returns nullopt unless the marker is complete and its shard exists. A network file system may
// update modification times late, so pass `only_if_unmodified` only after a restart.
std::optional<Marker> read_marker(const PendingOutput& output, const FileLayout& shard,
                                  bool only_if_unmodified);
// Removes everything except finished shards that have not been modified since. Returns the indices
// of the shards that still have to be written.
std::vector<size_t> keep_only_finished(PendingOutput& output, const OutputLayout& layout);

}  // namespace regraft
