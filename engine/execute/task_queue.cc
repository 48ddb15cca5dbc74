#include "engine/execute/task_queue.h"

#include <algorithm>

namespace regraft {

TaskQueue::TaskQueue(std::span<const Pass> passes, const Budget& budget, SharedValues& shared,
                     TilingOf tiling_of)
    : unopened_(passes),
      shared_(shared),
      tiling_of_(std::move(tiling_of)),
      max_waiting_passes_(4 * budget.workers),
      free_slots_(budget.computing_workers) {}

std::optional<TaskQueue::Task> TaskQueue::take() {
  std::unique_lock lock(mutex_);
  std::optional<Task> task;
  changed_.wait(lock, [&] {
    if (!is_stopped_ && free_slots_ > 0) task = next_task();
    return task || is_stopped_ || (open_.empty() && unopened_.empty());
  });
  if (task) --free_slots_;
  if (!task) changed_.notify_all();
  return task;
}

std::optional<TaskQueue::Task> TaskQueue::next_task() {
  int waiting = 0;
  for (auto open = open_.begin(); waiting < max_waiting_passes_; ++open) {
    if (open == open_.end()) {
      if (!open_next_pass()) break;
      open = std::prev(open_.end());
    }
    if (open->started_count == open->tile_count) continue;
    const bool begins_value = open->pass.is_shared && open->started_count == 0;
    // Going ahead must not push a value out to a file.
    const bool is_too_early =
        begins_value && waiting > 0 && !shared_.fits_in_memory(open->pass.index);
    const auto is_finished = [&](int32_t index) { return shared_.is_finished(index); };
    if (is_too_early || !std::ranges::all_of(open->shared_inputs, is_finished)) {
      ++waiting;
      continue;
    }
    if (begins_value) shared_.begin(open->pass.index);
    return Task{open, open->started_count++};
  }
  return std::nullopt;
}

bool TaskQueue::open_next_pass() {
  while (!unopened_.empty()) {
    const Pass& pass = unopened_.front();
    unopened_ = unopened_.subspan(1);
    if (const std::shared_ptr<const Tiling> tiling = tiling_of_(pass)) {
      open_.push_back(
          {pass, tiling, shared_inputs(pass), piece_count(pass.value->shape, tiling->tile_size)});
      return true;
    }
  }
  return false;
}

void TaskQueue::free_slot() {
  const std::scoped_lock lock(mutex_);
  ++free_slots_;
  changed_.notify_one();
}

// Findings are joined in tile order, so that the report does not depend on thread timing.
void TaskQueue::finish(const Task& task, const ValueProblems& findings) {
  const std::scoped_lock lock(mutex_);
  OpenPass& open = *task.open;
  open.out_of_order.emplace(task.tile, findings);
  while (const auto next = open.out_of_order.extract(open.joined_count)) {
    open.joined.add(next.mapped());
    ++open.joined_count;
  }
  if (open.joined_count < open.tile_count) return;
  if (open.pass.is_shared) {
    shared_.finish(open.pass.index, std::move(open.joined));
  } else if (!open.joined.is_harmless()) {
    findings_.emplace(open.pass.index, std::move(open.joined));
  }
  const bool wakes_others = open.pass.is_shared || !open.shared_inputs.empty() || unopened_.empty();
  for (const int32_t index : open.shared_inputs) shared_.release(index);
  open_.erase(task.open);
  if (wakes_others) changed_.notify_all();
}

void TaskQueue::stop() {
  const std::scoped_lock lock(mutex_);
  is_stopped_ = true;
  changed_.notify_all();
}

}  // namespace regraft
