#pragma once

#include "engine/execute/execute.h"

namespace regraft {

// The most that any tensor of a run asks of one worker, and what they ask of the process.
struct Demand {
  int64_t scratch_bytes = 0;  // With the tile.
  int64_t other_bytes = 0;
  int64_t tile_count = 0;
  int64_t output_bytes = 0;
  int64_t bookkeeping_bytes = 0;
  bool computes = false;
  bool needs_backend = false;
  bool gains_from_gpu = false;
};

Demand demand_of(const Plan& plan, Sources sources, std::span<const TensorId> tensors);

// The memory cap, shared out. Every worker gets the whole of its peak before it starts, so none
// ever waits for memory, and the cap decides only how many there are.
struct Budget {
  int workers = 1;
  int computing_workers = 1;  // At any one time. The others wait for the disk.
  int64_t memory_bytes = 0;
};

// Throws BadInput if the cap is too low for one worker.
Budget make_budget(const Demand& demand, const ExecuteOptions& options, bool uses_gpu);

}  // namespace regraft
