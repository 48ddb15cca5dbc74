#pragma once

#include <cstddef>
#include <span>

#include "engine/checkpoint/tree.h"

namespace regraft {

// Receives the values of a plan's tensors, and puts them in files or in a live model.
class Sink {
 public:
  static constexpr int64_t kPageBytes = 4096;

  virtual ~Sink() = default;
  // Receives a range of the tensor's bytes: dense, row-major, little-endian, in whole elements.
  // Each byte arrives once, in any order, from many threads.
  virtual void write(TensorId tensor, int64_t offset_bytes, std::span<const std::byte> bytes) = 0;
  // The tensor's offset in its file. For direct I/O, the bytes passed to `write` have addresses
  // that match their file offsets modulo kPageBytes, as far as element alignment allows.
  virtual int64_t file_offset_bytes(TensorId /*tensor*/) const { return 0; }
};

}  // namespace regraft
