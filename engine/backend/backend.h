#pragma once

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <vector>

#include "engine/plan/expr.h"

namespace regraft {

struct JobArray {
  std::byte* data = nullptr;
  Shape shape;
  Shape strides{};  // In bytes. Empty if it is dense and row-major.
};

// One primitive, on whole arrays of float32, float64 or int64:
//   Elementwise  [n], or two of them. The output may be an input.
//   Reduce       any shape
//   Matmul       [batch, m, k] and [batch, k, n]
//   Interpolate  [planes, sizes...]
//   View         any shape; a plain copy
struct BackendJob {
  const Op* op = nullptr;
  DType dtype{};
  std::vector<JobArray> inputs;
  JobArray output;
};

// PyTorch's name for an operation that a job may have, and otherwise null.
inline const char* torch_name(op::Elementwise::Kind kind) {
  using Kind = op::Elementwise::Kind;
  switch (kind) {
      // clang-format off
    case Kind::add: return "add";
    case Kind::subtract: return "sub";
    case Kind::multiply: return "mul";
    case Kind::divide: return "div";
    case Kind::minimum: return "minimum";
    case Kind::maximum: return "maximum";
    case Kind::negate: return "neg";
    case Kind::abs: return "abs";
    case Kind::sqrt: return "sqrt";
    case Kind::rsqrt: return "rsqrt";
    case Kind::power: return "pow";
    case Kind::exp: return "exp";
    case Kind::log: return "log";
    case Kind::sin: return "sin";
    case Kind::cos: return "cos";
    case Kind::acos: return "acos";
    case Kind::tanh: return "tanh";
    default: return nullptr;
      // clang-format on
  }
}

// A CUDA device's index, or this.
inline constexpr int kCpu = -1;

class [[gnu::visibility("default")]] BackendFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// One thread's memory on a device, and its stream of work. Only `fetch` waits for the device.
class DeviceQueue {
 public:
  virtual ~DeviceQueue() = default;
  virtual std::byte* memory() = 0;
  // `from` may be overwritten as soon as this returns.
  virtual void send(const std::byte* from, std::byte* to, int64_t size_bytes) = 0;
  // The job's arrays lie in `memory()`.
  virtual void run(const BackendJob& job) = 0;
  // Returns false if some result since the last fetch may not be finite.
  virtual bool fetch(const std::byte* from, std::byte* to, int64_t size_bytes) = 0;
};

// What the engine asks of LibTorch. Called from many threads; a job uses only the calling one.
// Its functions, and a queue's, throw BackendFailure.
class Backend {
 public:
  virtual ~Backend() = default;
  // Runs the job on the CPU, in the host's memory.
  virtual void run(const BackendJob& job) = 0;
  // The queue belongs to the calling thread. One on kCpu works as a GPU's does, for tests.
  virtual std::unique_ptr<DeviceQueue> open_queue(int device, int64_t size_bytes) = 0;
};

}  // namespace regraft

// The module's one export. The backend lives as long as the process.
extern "C" [[gnu::visibility("default")]] regraft::Backend* regraft_backend();
