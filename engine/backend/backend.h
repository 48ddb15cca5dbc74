#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "engine/plan/expr.h"

namespace regraft {

// Values in host memory, dense and row-major.
struct HostArray {
  std::byte* data = nullptr;
  Shape shape;
};

// One primitive, on whole arrays of float32, float64 or int64:
//   Elementwise (power, exp, log)  [n], or two of them
//   Reduce                         any shape
//   Matmul                         [batch, m, k] and [batch, k, n]
//   Interpolate                    [planes, sizes...]
struct BackendJob {
  const Op* op = nullptr;
  DType dtype{};
  std::vector<HostArray> inputs;
  HostArray output;
};

struct BackendResult {
  enum class Status : uint8_t { done, out_of_memory, failed };
  Status status = Status::done;
  std::string message{};
};

// A CUDA device's index, or this.
inline constexpr int kCpu = -1;

// What the engine asks of LibTorch. Called from many threads; a job uses only the calling one.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual bool has_device(int device) = 0;
  virtual BackendResult run(const BackendJob& job, int device) = 0;
};

}  // namespace regraft

// The module's one export. The backend lives as long as the process.
extern "C" [[gnu::visibility("default")]] regraft::Backend* regraft_backend();
