#pragma once

#include <cstddef>

#include "engine/checkpoint/checkpoint.h"

namespace regraft {

// The values of a checkpoint's tensors: in files, or in a live model.
class Source {
 public:
  virtual ~Source() = default;
  virtual const Checkpoint& checkpoint() const = 0;
  // Fills `out` with the box: dense, row-major, little-endian. Called from many threads.
  virtual void read(TensorId tensor, const Box& box, std::byte* out) const = 0;
};

}  // namespace regraft
