#pragma once

#include <cstddef>
#include <span>

#include "engine/checkpoint/tree.h"

namespace regraft {

// Takes the values of a plan's tensors: into files, or into a live model.
class Sink {
 public:
  static constexpr int64_t kPageBytes = 4096;

  virtual ~Sink() = default;
  // A run of the tensor's bytes: dense, row-major, little-endian, in whole elements. Each byte
  // comes once, in any order, from many threads.
  virtual void write(TensorId tensor, int64_t offset_bytes, std::span<const std::byte> bytes) = 0;
  // Where the tensor will start. Runs are handed over at addresses that agree with their places,
  // modulo kPageBytes, as far as their elements' alignment allows.
  virtual int64_t place_bytes(TensorId /*tensor*/) const { return 0; }
};

}  // namespace regraft
