#pragma once

#include <cstddef>
#include <functional>

#include "engine/checkpoint/checkpoint.h"

namespace regraft {

// The values of a checkpoint's tensors: in files, or in a live model.
class Source {
 public:
  virtual ~Source() = default;
  virtual const Checkpoint& checkpoint() const = 0;
  // Fills `out` with the box: dense, row-major, little-endian. Called from many threads.
  virtual void read(TensorId tensor, const Box& box, std::byte* out) const = 0;

  // How far apart neighbours on each axis are stored, in elements: boxes that are long where this
  // is small read fastest.
  virtual Shape strides(TensorId tensor) const {
    return row_major_strides(checkpoint().tensors[tensor].shape);
  }

  // Call it after the last read, and trust the values only then. Throws BadInput if what was read
  // fails its stored checksum, or if a file has changed. Threads that call it at once share the
  // work. `poll` is called often, and may throw to stop.
  virtual void verify(const std::function<void()>& /*poll*/) const {}
};

}  // namespace regraft
