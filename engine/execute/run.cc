#include "engine/execute/run.h"

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>

#include "engine/execute/evaluator.h"
#include "engine/execute/workers.h"

namespace regraft {
namespace {

struct Task {
  TensorId tensor = 0;
  std::shared_ptr<const Tiling> tiling;
  int64_t index = 0;
  int64_t count = 0;  // The number of tiles in the tensor.
};

// Hands out tiles in order, limits how many workers compute at once, and collects their findings.
class TaskQueue {
 public:
  TaskQueue(const Plan& plan, Sources sources, std::span<const TensorId> tensors, int slots)
      : plan_(plan), sources_(sources), waiting_(tensors), free_slots_(slots) {}

  // Waits for a slot, calls `compute` on the next task and returns it, or nullopt if none is left.
  template <class Compute>
  std::optional<Task> run_next(Compute compute) {
    std::unique_lock lock(mutex_);
    slot_freed_.wait(lock, [&] { return free_slots_ > 0; });
    std::optional<Task> task = next_task();
    if (!task) {
      slot_freed_.notify_all();
      return std::nullopt;
    }
    --free_slots_;
    lock.unlock();
    ValueProblems findings;
    std::exception_ptr failure;
    try {
      findings = compute(*task);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    ++free_slots_;
    slot_freed_.notify_all();
    if (failure) std::rethrow_exception(failure);
    merge_findings(*task, findings);
    return task;
  }

  Diagnostics diagnostics() const { return with_tied_names(diagnostics_, plan_.output); }

 private:
  struct Unfinished {
    int64_t next_index = 0;
    ValueProblems joined;
    std::map<int64_t, ValueProblems> out_of_order;
  };

  std::optional<Task> next_task() {
    while (next_.index == next_.count) {
      if (waiting_.empty()) return std::nullopt;
      const TensorId tensor = waiting_.front();
      waiting_ = waiting_.subspan(1);
      const Expr value = plan_.tensors[tensor].value;
      if (element_count(value->shape) == 0) continue;
      auto tiling = std::make_shared<const Tiling>(value, sources_);
      next_ = {tensor, tiling, 0, piece_count(tiling->root->shape, tiling->tile_size)};
    }
    Task task = next_;
    ++next_.index;
    return task;
  }

  // Findings are merged in tile order, so that the report does not depend on thread timing.
  void merge_findings(const Task& task, const ValueProblems& findings) {
    Unfinished& tensor = unfinished_[task.tensor];
    tensor.out_of_order.emplace(task.index, findings);
    while (const auto next = tensor.out_of_order.extract(tensor.next_index)) {
      tensor.joined.add(next.mapped());
      ++tensor.next_index;
    }
    if (tensor.next_index < task.count) return;
    if (auto diagnostic = diagnose(tensor.joined, plan_.tensors[task.tensor])) {
      diagnostics_.emplace(task.tensor, std::move(*diagnostic));
    }
    unfinished_.erase(task.tensor);
  }

  const Plan& plan_;
  Sources sources_;
  std::mutex mutex_;
  std::condition_variable slot_freed_;
  std::span<const TensorId> waiting_;
  int free_slots_;
  Task next_;
  std::map<TensorId, Unfinished> unfinished_;
  std::map<TensorId, Diagnostic> diagnostics_;
};

void process_tiles(TaskQueue& queue, Evaluator& evaluator, Scratch& scratch, Sink& sink,
                   std::atomic<int64_t>& done_bytes) {
  for (;;) {
    std::optional<Scratch::Buffer> buffer;
    Box tile;
    const std::byte* values = nullptr;
    const std::optional<Task> task = queue.run_next([&](const Task& next) {
      const Node& root = *next.tiling->root;
      const int64_t element_bytes = size_bytes(root.dtype);
      tile = piece_at(whole_box(root.shape), next.tiling->tile_size, next.index);
      const int64_t file_offset_bytes =
          sink.file_offset_bytes(next.tensor) +
          offset_of(tile.start, dense_strides(root.shape, element_bytes));
      buffer.emplace(scratch, next.tiling->tile_bytes + Sink::kPageBytes);
      std::byte* const out =
          buffer->data() + (file_offset_bytes % Sink::kPageBytes / element_bytes * element_bytes);
      values = out;
      return evaluator.compute_tile(next.tiling, tile, out);
    });
    if (!task) return;
    const Node& root = *task->tiling->root;
    const int64_t element_bytes = size_bytes(root.dtype);
    for_each_run(root.shape, tile, [&](int64_t first, int64_t count) {
      sink.write(task->tensor, first * element_bytes, std::span(values, count * element_bytes));
      values += count * element_bytes;
    });
    done_bytes += element_count(tile.size) * element_bytes;
  }
}

}  // namespace

Run::Run(const Plan& plan, Sources sources, std::vector<TensorId> tensors,
         const ExecuteOptions& options)
    : plan_(plan),
      sources_(sources),
      tensors_(std::move(tensors)),
      options_(options),
      requirements_(requirements_of(plan, sources, tensors_)),
      devices_(options.device, requirements_.gains_from_gpu, options.backend, options.local_rank),
      budget_(make_budget(requirements_, options, devices_.uses_gpu())) {
  if (requirements_.needs_backend) devices_.load();
}

Diagnostics Run::execute(Sink& sink) const {
  TaskQueue queue(plan_, sources_, tensors_, budget_.computing_workers);
  std::atomic<int64_t> done_bytes = 0;
  const Poll tick = [&] {
    if (options_.progress) options_.progress(done_bytes, requirements_.output_bytes);
  };
  const auto work = [&](const Poll& poll) {
    Scratch scratch(std::max(requirements_.scratch_bytes, Sink::kPageBytes));
    Evaluator evaluator(sources_, devices_, scratch, poll);
    process_tiles(queue, evaluator, scratch, sink, done_bytes);
  };
  const auto verify = [&](const Poll& poll) {
    for (const Source* source : sources_) {
      if (source != nullptr) source->verify(poll);
    }
  };
  run_workers(budget_.workers, work, tick);
  run_workers(budget_.computing_workers, verify, tick);
  return queue.diagnostics();
}

}  // namespace regraft
