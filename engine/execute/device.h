#pragma once

#include <string>

#include "engine/backend/backend.h"

namespace regraft {

// True for reductions, matmuls, interpolation, exp, log and powers. Every other operation has one
// correctly rounded result, so the engine's own CPU loops compute it.
bool needs_backend(const Node& node);
// Whether the node does enough work for each byte to pay for the trip to a GPU and back.
bool gains_from_gpu(const Node& node);

// Where the backend's jobs run.
class Devices {
 public:
  // `choice` is --device, and `gpu_gains` says whether any node gains from a GPU. Unless the choice
  // names a GPU, ranks take them in turn. Tests pass a `backend`. Throws BadInput.
  Devices(const std::string& choice, bool gpu_gains, Backend* backend, int local_rank = 0);

  std::string name() const;  // "cpu", "cuda:0"
  bool uses_gpu() const { return gpu_ != kCpu; }
  // Call it before `run`. Throws BadInput if there is no LibTorch.
  void load();
  // If the GPU runs out of memory, the job is split in half, and as a last resort run on the CPU.
  void run(const Node& node, const BackendJob& job) const;

 private:
  bool has_gpu(int index);
  void run_on(int device, const BackendJob& job) const;

  Backend* backend_;
  int gpu_ = kCpu;
  bool automatic_ = false;
};

// Runs the job, and may overwrite its inputs. Returns true if finite operands gave infinity, NaN or
// a wrapped integer.
bool run_with_overflow_check(const Devices& devices, const Node& node, const BackendJob& job);

}  // namespace regraft
