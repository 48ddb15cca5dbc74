#pragma once

#include <optional>
#include <vector>

#include "engine/checkpoint/layout.h"
#include "engine/core/diagnostic.h"
#include "engine/storage/staging.h"

namespace regraft {

// What rank 0 needs to know of a shard that another process wrote.
struct Marker {
  std::vector<uint32_t> checksums;  // By placement.
  Diagnostics findings;
};

// A small synced file for each finished shard, in the staging folder, under the job's name. These
// alone say what is finished: unlike the store's keys, they go when the shards go.
// It borrows its arguments. Shards are given as indices into the layout's files.
class Markers {
 public:
  Markers(const Staging& staging, const OutputLayout& layout, Disk& disk)
      : staging_(staging), layout_(layout), disk_(disk) {}

  // The caller has synced the shard. Throws OutsideFailure.
  void write(size_t shard, const Marker& marker) const;
  // Empty unless the marker is whole and its shard is there.
  std::optional<Marker> read(size_t shard) const;
  // Removes all but the finished shards that nothing has touched since, and returns the shards that
  // are yet to be written.
  std::vector<size_t> keep_only_finished() const;
  // The staging folder then goes with its owner.
  void discard() const;

 private:
  Path path_of(size_t shard) const { return staging_.job_folder() / std::to_string(shard); }
  std::optional<Marker> read(size_t shard, bool only_if_untouched) const;

  const Staging& staging_;
  const OutputLayout& layout_;
  Disk& disk_;
};

}  // namespace regraft
