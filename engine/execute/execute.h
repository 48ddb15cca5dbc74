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
  // Set this to false inside another program, whose memory should not count against the cap.
  bool cap_covers_process = true;
  int threads = 0;  // Zero means one for each core that the process may use.
  bool force = false;
  bool distributed = false;
  int rank_timeout_seconds = 300;  // A rank that makes no progress for this long is lost.
  int local_rank = 0;              // Picks the GPU for `auto` and `cuda`.
  // Called on the caller's thread, every 10 ms. It may throw to stop the run.
  std::function<void(int64_t done_bytes, int64_t total_bytes)> progress{};
  // Called once a new output is whole on the disk. It may throw to keep the old one.
  std::function<void()> before_publishing{};
  // Tests set this. If it is null, the LibTorch backend is loaded when needed.
  Backend* backend = nullptr;
};

struct Resources {
  int64_t memory_bytes = 0;
  std::string device;      // Where arithmetic runs. Empty if bytes only move.
  std::string why_no_gpu;  // Set if `auto` passes over a GPU that the machine has.
};

// Reads no tensor data, so it works on descriptions too. Throws BadInput if the memory cap is too
// low, or if the requested device cannot be used. A dry run starts no GPU to find that out.
Resources estimate(const Plan& plan, Sources sources, const ExecuteOptions& options,
                   bool is_dry_run, int64_t part_bytes = 0);
// How much of an output is uploaded at once, or 0 if it is not streamed.
int64_t part_bytes_of(const OutputLayout& layout);

// Where a file has the value as it is, if the value is large enough to be worth cloning.
std::optional<StoredRange> unchanged_bytes(Expr value, Sources sources);

// Throws BadInput if the output exists without `force`, or lies inside a Hugging Face cache.
void check_destination(const OutputLayout& layout, bool force);
std::unique_ptr<PendingOutput> begin_output(const OutputLayout& layout, bool force,
                                            const std::optional<SharedJob>& job = {});

// Writes the output, and publishes it only if `accept` returns true. `accept` gets the findings
// about the data (`overflow`, `not-equal`, `underflow`), at most one per tensor, in the plan's
// order. If it returns false or anything throws, the old output is unchanged. Returns what it used.
Resources write_output(const Plan& plan, Sources sources, const OutputLayout& layout,
                       const ExecuteOptions& options,
                       const std::function<bool(Diagnostics)>& accept);

}  // namespace regraft
