#include "engine/execute/budget.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/checkpoint/boxes.h"
#include "engine/core/errors.h"
#include "engine/execute/backend_module.h"
#include "engine/execute/fetched_sources.h"
#include "engine/execute/scratch.h"
#include "engine/execute/shared_values.h"
#include "engine/execute/tiling.h"
#include "engine/platform/system.h"

namespace regraft {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;
// LibTorch was measured at about 120 MiB resident, in conda-forge's build and in the CUDA wheel.
constexpr int64_t kLibTorchBytes = 144 * kMiB;
constexpr int64_t kBackendThreadBytes = 8 * kMiB;  // BLAS's own buffers.
// This covers a worker's stack, its read buffers, and the unused part of its last huge page.
constexpr int64_t kWorkerOverheadBytes = 4 * kMiB;
constexpr int kWritingWorkers = 2;
// Workers that wait for a server take no core, and a server needs this many requests at once.
constexpr int kWaitingWorkers = 16;
constexpr int64_t kConnectionBytes = 2 * kMiB;
// Without --threads, extra workers are added only while memory stays under these limits.
constexpr int64_t kDefaultMaxCopyBytes = 96 * kMiB;
constexpr int64_t kDefaultMaxComputeBytes = 384 * kMiB;

// The peak is rounded up coarsely, so that similar runs print the same figure.
int64_t process_peak_bytes() {
  constexpr int64_t kStepBytes = 8 * kMiB;
  return std::max<int64_t>(3, divide_up(platform::peak_memory_bytes(), kStepBytes)) * kStepBytes;
}

}  // namespace

Requirements requirements_of(const Plan& plan, Sources sources, std::span<const Part> parts,
                             const Schedule& schedule, GpuUse gpu_use, int64_t part_bytes) {
  Requirements requirements{
      .part_bytes = part_bytes,
      .fetches = std::ranges::any_of(sources,
                                     [](const Source* each) { return each && each->is_remote(); }),
      .computes = schedule.computes,
      .needs_backend = schedule.needs_backend};
  int64_t band_bytes = 0;
  // This covers a tensor's entry in the layout, its checksum and its headers.
  for (const Part& part : parts)
    requirements.fixed_bytes += 512 + (2 * std::ssize(plan.tensors[part.tensor].name));
  int64_t shared_bytes = 0;
  for (const Pass& pass : schedule.passes) {
    const Tiling tiling(pass.value, sources, gpu_use);
    const int64_t tile_bytes = tiling.tile_bytes + Sink::kPageBytes + Scratch::kPaddingBytes;
    requirements.scratch_bytes =
        std::max(requirements.scratch_bytes, tile_bytes + tiling.scratch_bytes);
    // What comes and goes on the heap counts twice, to allow for fragmentation.
    requirements.other_bytes =
        std::max(requirements.other_bytes, (2 * tiling.cache_bytes) + tiling.heap_bytes);
    requirements.tile_count += piece_count(pass.value->shape, tiling.tile_size);
    requirements.uses_gpu = requirements.uses_gpu || !tiling.on_gpu.empty();
    const int64_t size_bytes = value_bytes(*pass.value);
    if (!pass.is_shared) requirements.output_bytes += size_bytes;
    if (requirements.fetches)
      requirements.revisited_bytes =
          std::max(requirements.revisited_bytes, revisited_bytes(pass.value, sources));
    // Tiles that lie side by side are uploaded only once the last of them is there.
    Shape last = tiling.tile_size;
    for (int64_t& index : last) --index;
    if (part_bytes > 0 && !pass.is_shared)
      band_bytes = std::max(band_bytes,
                            offset_of(last, dense_strides(pass.value->shape,
                                                          regraft::size_bytes(pass.value->dtype))));
    if (pass.is_shared && size_bytes <= kSharedMemoryBytes) shared_bytes += size_bytes;
  }
  requirements.fixed_bytes += 2 * std::min(shared_bytes, kSharedMemoryBytes);
  requirements.fixed_bytes += band_bytes + (2 * part_bytes);
  return requirements;
}

Budget make_budget(const Requirements& requirements, const ExecuteOptions& options,
                   GpuUse gpu_use) {
  int64_t fixed_bytes = requirements.fixed_bytes;
  if (options.cap_covers_process && gpu_use == GpuUse::none) {
    fixed_bytes += process_peak_bytes();
    if (requirements.needs_backend && !is_backend_loaded()) fixed_bytes += kLibTorchBytes;
  }
  const bool waits = requirements.fetches || requirements.part_bytes > 0;
  const int64_t own_blocks_bytes = requirements.fetches ? 2 * kFetchBytes : 0;
  // A worker may upload one part, and hold up another.
  const int64_t worker_bytes =
      requirements.scratch_bytes + requirements.other_bytes + kWorkerOverheadBytes +
      (requirements.needs_backend ? kBackendThreadBytes : 0) + (waits ? kConnectionBytes : 0) +
      (own_blocks_bytes * 3 / 2) + (2 * requirements.part_bytes);
  const auto workers_within = [&](int64_t bytes) { return (bytes - fixed_bytes) / worker_bytes; };
  if (workers_within(options.max_memory_bytes) < 1) {
    const int64_t needed = divide_up(fixed_bytes + worker_bytes, kMiB);
    throw BadInput(
        fmt::format("this plan needs {} MiB of memory, and --max-memory allows {:.4g} MiB", needed,
                    static_cast<double>(options.max_memory_bytes) / kMiB),
        fmt::format("pass --max-memory {}MiB or more", needed + std::max<int64_t>(8, needed / 8)));
  }

  // Not to fetch a tensor again and again is worth more than any number of workers.
  const int64_t room_bytes = options.max_memory_bytes - fixed_bytes - worker_bytes;
  const int64_t kept_bytes =
      requirements.revisited_bytes <= room_bytes ? requirements.revisited_bytes : 0;
  fixed_bytes += kept_bytes;

  int64_t threads = options.threads > 0 ? options.threads : platform::usable_cores();
  const int64_t wanted = options.threads <= 0 && waits ? std::max<int64_t>(threads, kWaitingWorkers)
                                                       : threads + kWritingWorkers;
  int64_t workers = std::min({wanted, workers_within(options.max_memory_bytes),
                              std::max<int64_t>(requirements.tile_count, 1)});
  if (options.threads <= 0 && !waits) {
    const int64_t default_workers =
        workers_within(requirements.computes ? kDefaultMaxComputeBytes : kDefaultMaxCopyBytes);
    workers = std::min(workers, std::max<int64_t>(default_workers, 2 + kWritingWorkers));
  }
  if (requirements.fetches) threads = workers;  // They fetch as they compute.
  const int64_t used_bytes = fixed_bytes + (workers * worker_bytes);
  // The next tensor is begun while the last is still in use.
  const int64_t more_bytes =
      std::min(options.max_memory_bytes - used_bytes, requirements.revisited_bytes);
  return {static_cast<int>(workers), static_cast<int>(std::min(threads, workers)),
          used_bytes + more_bytes, kept_bytes + more_bytes + (workers * own_blocks_bytes)};
}

}  // namespace regraft
