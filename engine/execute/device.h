#pragma once

#include <string>

#include "engine/backend/backend.h"
#include "engine/execute/execute.h"

namespace regraft {

// True for reductions, matmuls, interpolation, powers and transcendental functions. Every other
// operation has one correctly rounded result, so the engine's own CPU loops compute it.
bool needs_backend(const Node& node);
// Whether the node does enough work for each byte to pay for the trip to a GPU and back.
bool gains_from_gpu(const Node& node);

// Which of the backend's floating work goes to the GPU.
enum class GpuUse : uint8_t { none, where_it_gains, all };

// Where the backend's jobs run. It is settled before the run, and no work moves afterwards.
class Devices {
 public:
  // `gpu_gains` says whether any node gains from a GPU. Unless the options name one, ranks take
  // them in turn. For a dry run it starts no CUDA, and only tells what to expect. Throws BadInput.
  Devices(const ExecuteOptions& options, bool gpu_gains, bool is_dry_run = false);

  GpuUse gpu_use() const { return gpu_use_; }
  std::string gpu_name() const { return "cuda:" + std::to_string(gpu_); }
  // Why `auto` passed over a GPU that the machine has. Empty if it did not.
  const std::string& why_no_gpu() const { return why_no_gpu_; }

  // Call it before the two below. Throws BadInput if there is no LibTorch.
  void load();
  std::unique_ptr<DeviceQueue> open_queue(int64_t size_bytes) const;
  // Runs the job on the CPU, and may overwrite its inputs. Returns true if finite operands gave
  // infinity, NaN or a wrapped integer.
  bool run_on_cpu(const BackendJob& job) const;

 private:
  std::string obstacle(int64_t size_bytes);

  Backend* backend_;
  int gpu_ = 0;
  GpuUse gpu_use_ = GpuUse::none;
  std::string why_no_gpu_;
};

}  // namespace regraft
