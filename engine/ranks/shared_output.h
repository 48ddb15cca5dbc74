#pragma once

#include "engine/ranks/identity.h"
#include "engine/ranks/share.h"

namespace regraft {

// An output that a process group writes: the distributed form of `write_output`. Keep it alive
// until the group has ended, since rank 0's destructor cleans up, and no rank may be writing then.
class SharedOutput {
 public:
  SharedOutput(const Work& work, ProcessGroup& group) : work_(work), group_(group) {}
  SharedOutput(const SharedOutput&) = delete;
  SharedOutput& operator=(const SharedOutput&) = delete;
  // Keeps the finished shards for a restart, unless the output was published or rejected.
  ~SharedOutput();

  // Every rank calls this after `agree`. Rank 0 hands out the unfinished shards, passes all ranks'
  // findings about the data to `accept`, and publishes the output if that returns true.
  void write(const Identity& identity, const std::function<bool(Diagnostics)>& accept);

  // The number of shards that an earlier attempt had finished. Only rank 0 knows it.
  int64_t kept_count() const { return kept_count_; }

 private:
  std::vector<size_t> assign(const Identity& identity);
  std::vector<size_t> receive_assignment();
  void finalize(const std::function<bool(Diagnostics)>& accept);
  Marker await_marker(size_t shard);

  Work work_;
  ProcessGroup& group_;
  std::unique_ptr<PendingOutput> output_;
  int64_t kept_count_ = 0;
};

}  // namespace regraft
