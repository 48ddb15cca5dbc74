#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>

#include "engine/execute/budget.h"
#include "engine/execute/shared_values.h"
#include "engine/execute/tiling.h"

namespace regraft {

// Hands out the tiles of a schedule, limits how many workers compute at once, and collects their
// findings. While a pass waits for a shared value, workers go on to the next ones.
class TaskQueue {
 public:
  // A pass that has been reached, and has tiles that are not yet written.
  struct OpenPass {
    const Pass& pass;
    std::shared_ptr<const Tiling> tiling;
    std::vector<int32_t> shared_inputs;
    int64_t tile_count = 0;
    int64_t started_count = 0;
    int64_t joined_count = 0;
    ValueProblems joined{};
    std::map<int64_t, ValueProblems> out_of_order{};
  };
  struct Task {
    std::list<OpenPass>::iterator open;
    int64_t tile = 0;
  };

  // Called as a pass is reached. Null leaves the pass out.
  using TilingOf = std::function<std::shared_ptr<const Tiling>(const Pass&)>;

  TaskQueue(std::span<const Pass> passes, const Budget& budget, SharedValues& shared,
            TilingOf tiling_of);

  // Waits for a task and a slot to compute it in. Empty if none is left, or after `stop`.
  std::optional<Task> take();
  void free_slot();
  // Call this once the tile is written.
  void finish(const Task& task, const ValueProblems& findings);
  void stop();

  // By the index of the part, for those that have any.
  const std::map<int32_t, ValueProblems>& findings() const { return findings_; }

 private:
  std::optional<Task> next_task();
  bool open_next_pass();

  std::span<const Pass> unopened_;
  SharedValues& shared_;
  TilingOf tiling_of_;
  int max_waiting_passes_;

  std::mutex mutex_;
  std::condition_variable changed_;
  int free_slots_;
  bool is_stopped_ = false;
  std::list<OpenPass> open_;
  std::map<int32_t, ValueProblems> findings_;
};

}  // namespace regraft
