#pragma once

#include <string>

#include "engine/backend/backend.h"

namespace regraft {

// Sums, products, interpolation, exp, log and powers do. All else has one right answer, and stays
// in the engine's own loops on the CPU.
bool needs_backend(const Node& node);
// Whether the node does enough work for each byte to pay for the trip to a GPU and back.
bool gains_from_gpu(const Node& node);

// Where the backend's jobs run.
class Devices {
 public:
  // Reads --device. `gpu_gains`: some node does. Tests give their own `backend`. Throws BadInput.
  // The ranks of a machine take its GPUs in turn, unless the choice names one.
  Devices(const std::string& choice, bool gpu_gains, Backend* backend, int local_rank = 0);

  std::string name() const;  // "cpu", "cuda:0"
  bool uses_gpu() const { return gpu_ != kCpu; }
  // Call it before `run`. Throws BadInput if there is no LibTorch.
  void load();
  // Runs a job of this node. Out of device memory it is halved, and at last run on the CPU.
  void run(const Node& node, const BackendJob& job) const;

 private:
  bool has_gpu(int index);
  void run_on(int device, const BackendJob& job) const;

  Backend* backend_;
  int gpu_ = kCpu;
  bool automatic_ = false;
};

// Runs the job, whose inputs it may spoil. True if finite operands gave infinity, NaN or a wrapped
// integer.
bool run_with_overflow_check(const Devices& devices, const Node& node, const BackendJob& job);

}  // namespace regraft
