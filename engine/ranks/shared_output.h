#pragma once

#include "engine/ranks/identity.h"
#include "engine/ranks/share.h"

namespace regraft {

// An output that a process group writes: what `write_output` is to one process. Keep it until the
// group has ended, since rank 0's copy owns the pending output, and tidies it once no other rank
// writes.
class SharedOutput {
 public:
  SharedOutput(const Work& work, ProcessGroup& group) : work_(work), group_(group) {}
  SharedOutput(const SharedOutput&) = delete;
  SharedOutput& operator=(const SharedOutput&) = delete;
  // Leaves the finished shards for a restart, unless the output was published or refused.
  ~SharedOutput();

  // Every rank calls this, once the group agrees. Rank 0 hands out the shards that are not
  // finished, gives what the data showed on all ranks to `accept`, and publishes if that returns
  // true.
  void write(const Identity& identity, const std::function<bool(Diagnostics)>& accept);

  // On rank 0: how many shards an earlier attempt had finished.
  int64_t kept_count() const { return kept_count_; }

 private:
  std::vector<size_t> assign(const Identity& identity);
  std::vector<size_t> take_assignment();
  void conclude(const std::function<bool(Diagnostics)>& accept);
  Marker await_marker(size_t shard);

  Work work_;
  ProcessGroup& group_;
  std::unique_ptr<PendingOutput> output_;
  int64_t kept_count_ = 0;
};

}  // namespace regraft
