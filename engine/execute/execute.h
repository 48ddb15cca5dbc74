#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "engine/checkpoint/layout.h"
#include "engine/checkpoint/source.h"
#include "engine/core/diagnostic.h"
#include "engine/execute/sink.h"
#include "engine/plan/plan.h"
#include "engine/storage/storage.h"

namespace regraft {

class Backend;

using Sources = std::span<const Source* const>;

struct ExecuteOptions {
  std::string device = "auto";
  int64_t max_memory_bytes = int64_t{1} << 30;
  // False inside another program, whose memory is not ours to count.
  bool cap_covers_process = true;
  int threads = 0;  // 0: the cores that the process may use.
  bool force = false;
  bool distributed = false;
  int rank_timeout_seconds = 300;  // A rank that makes no progress for this long is lost.
  int local_rank = 0;              // Picks the GPU for `auto` and `cuda`.
  // Called on the caller's thread, every 10 ms. It may throw to stop the run.
  std::function<void(int64_t done_bytes, int64_t total_bytes)> progress{};
  // Tests give their own. Without one, LibTorch's is loaded when needed.
  Backend* backend = nullptr;
};

struct Estimate {
  int64_t memory_bytes = 0;
  std::string device;  // Where arithmetic will run. Empty if bytes only move.
};

// Reads no tensor data and works on descriptions too. Throws BadInput for a cap that cannot be met,
// or a device that was asked for and is not there.
Estimate estimate(const Plan& plan, Sources sources, const ExecuteOptions& options);

// Throws BadInput if the output exists without `force`, or lies inside a Hugging Face cache.
void check_destination(const OutputLayout& layout, bool force);
std::unique_ptr<PendingOutput> begin_output(const OutputLayout& layout, bool force,
                                            const std::optional<SharedJob>& job = {});

// Writes the output, and publishes it only if `accept` returns true. That is given what the data
// showed (`overflow`, `not-equal`, `underflow`), one diagnostic a tensor, in the plan's order.
// After a throw or a refusal the output is as it was.
void write_output(const Plan& plan, Sources sources, const OutputLayout& layout,
                  const ExecuteOptions& options, const std::function<bool(Diagnostics)>& accept);

}  // namespace regraft
