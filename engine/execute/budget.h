#pragma once

#include "engine/execute/device.h"
#include "engine/execute/schedule.h"

namespace regraft {

// What a run needs. The first two sizes are per worker, for the most demanding tensor.
struct Requirements {
  int64_t scratch_bytes = 0;  // This includes the output tile.
  int64_t other_bytes = 0;
  int64_t tile_count = 0;
  int64_t output_bytes = 0;
  int64_t fixed_bytes = 0;      // For bookkeeping and shared values.
  int64_t revisited_bytes = 0;  // Of remote tensors, in the most demanding pass.
  int64_t part_bytes = 0;       // Of a streamed output.
  bool fetches = false;
  bool computes = false;
  bool needs_backend = false;
  bool uses_gpu = false;
};

Requirements requirements_of(const Plan& plan, Sources sources, std::span<const Part> parts,
                             const Schedule& schedule, GpuUse gpu_use, int64_t part_bytes = 0);

// How the memory cap is divided. Each worker is given its peak memory up front, so no worker ever
// waits for memory, and the cap decides only the number of workers.
struct Budget {
  int workers = 1;
  int computing_workers = 1;  // How many may compute at once. The others are writing.
  int64_t memory_bytes = 0;
  int64_t fetched_bytes = 0;  // The part of that which holds blocks of remote tensors.
};

// Throws BadInput if the cap is too low for one worker.
Budget make_budget(const Requirements& requirements, const ExecuteOptions& options, GpuUse gpu_use);

}  // namespace regraft
