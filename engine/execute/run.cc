#include "engine/execute/run.h"

#include <fmt/format.h>

#include <atomic>

#include "engine/core/errors.h"
#include "engine/execute/evaluator.h"
#include "engine/execute/fetched_sources.h"
#include "engine/execute/task_queue.h"
#include "engine/execute/workers.h"

namespace regraft {
namespace {

// Computes a tile, and gives it to the sink. Returns its size.
int64_t process_tile(const TaskQueue::Task& task, const Part& part, Sink& sink, TaskQueue& queue,
                     Evaluator& evaluator, Scratch& scratch) {
  const std::shared_ptr<const Tiling> tiling = task.open->tiling;
  const Node& value = *tiling->root;
  const int64_t width = size_bytes(value.dtype);
  const Box tile = piece_at(whole_box(value.shape), tiling->tile_size, task.tile);
  const Shape strides = dense_strides(value.shape, width);
  const int64_t offset_bytes = offset_of(tile.start, strides);
  std::byte* const memory = sink.memory_for(part);
  const Scratch::Buffer buffer = scratch.take(memory ? 0 : tiling->tile_bytes + Sink::kPageBytes);
  const int64_t skip_bytes =
      (sink.file_offset_bytes(part) + offset_bytes) % Sink::kPageBytes / width * width;
  const StridedArray out = memory ? StridedArray{memory + offset_bytes, strides}
                                  : dense_array(buffer.data() + skip_bytes, tile.size, value.dtype);
  const ValueProblems findings = evaluator.compute_tile(tiling, tile, out);
  queue.free_slot();
  if (memory == nullptr) sink.write(part, value, tile, out.data);
  queue.finish(task, findings);
  return element_count(tile.size) * width;
}

}  // namespace

Run::Run(const Plan& plan, Sources sources, std::vector<Part> parts, const ExecuteOptions& options,
         int64_t part_bytes, bool is_dry_run)
    : plan_(plan),
      sources_(sources),
      parts_(std::move(parts)),
      options_(options),
      schedule_(plan, sources, parts_),
      devices_(options, schedule_.gains_from_gpu, is_dry_run),
      requirements_(
          requirements_of(plan, sources, parts_, schedule_, devices_.gpu_use(), part_bytes)),
      budget_(make_budget(requirements_, options, devices_.gpu_use())) {
  if (requirements_.needs_backend && !is_dry_run) devices_.load();
}

Resources Run::resources() const {
  const std::string device = requirements_.uses_gpu ? devices_.gpu_name() : "cpu";
  return {budget_.memory_bytes, requirements_.computes ? device : "", devices_.why_no_gpu()};
}

Diagnostics Run::execute(Sink& sink) const {
  SharedValues shared(schedule_.shared);
  FetchedSources fetched(sources_, schedule_, budget_.fetched_bytes);
  std::atomic<int64_t> done_bytes = 0;
  TaskQueue queue(schedule_.passes, budget_, shared, [&](const Pass& pass) {
    std::shared_ptr<Tiling> tiling;
    if (!pass.is_shared && sink.has(parts_[pass.index])) {
      done_bytes += value_bytes(*pass.value);
      return tiling;
    }
    tiling = std::make_shared<Tiling>(pass.value, sources_, devices_.gpu_use());
    if (!pass.is_shared && sink.memory_for(parts_[pass.index]) != nullptr) tiling->follow_storage();
    return tiling;
  });
  const Poll tick = [&] {
    if (options_.progress) options_.progress(done_bytes, requirements_.output_bytes);
  };
  const auto work = [&](const Poll& poll) {
    const int64_t scratch_bytes = std::max(requirements_.scratch_bytes, Sink::kPageBytes);
    Scratch scratch(scratch_bytes);
    const auto gpu = requirements_.uses_gpu ? devices_.open_queue(scratch_bytes) : nullptr;
    Evaluator evaluator({fetched.sources(), shared, devices_, gpu.get(), scratch, poll});
    try {
      while (const std::optional<TaskQueue::Task> task = queue.take()) {
        const Pass& pass = task->open->pass;
        if (pass.is_shared) {
          process_tile(*task, {pass.index}, shared, queue, evaluator, scratch);
        } else {
          done_bytes += process_tile(*task, parts_[pass.index], sink, queue, evaluator, scratch);
        }
      }
    } catch (...) {
      queue.stop();  // Or the others would wait for this worker's tile.
      throw;
    }
  };
  const auto verify = [&](const Poll& poll) {
    for (const Source* source : sources_) {
      if (source != nullptr) source->verify(poll);
    }
  };
  try {
    run_workers(budget_.workers, work, tick);
  } catch (const BackendFailure& error) {
    throw OutsideFailure(fmt::format("LibTorch failed on {}: {}", resources().device, error.what()),
                         requirements_.uses_gpu
                             ? "if the GPU is short of memory, lower --threads; or use --device cpu"
                             : "");
  }
  run_workers(budget_.computing_workers, verify, tick);

  std::map<TensorId, Diagnostic> diagnostics;
  for (const auto& [index, findings] : queue.findings()) {
    const TensorId tensor = parts_[index].tensor;
    diagnostics.emplace(tensor, diagnose(findings, plan_.tensors[tensor]));
  }
  return with_tied_names(std::move(diagnostics), plan_.output);
}

}  // namespace regraft
