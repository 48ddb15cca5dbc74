#pragma once

#include <cstddef>
#include <functional>

#include "engine/checkpoint/checkpoint.h"

namespace regraft {

struct StoredRange {
  const InputFile* file = nullptr;
  int64_t offset_bytes = 0;
};

// Provides the values of a checkpoint's tensors, from files or from a live model.
class Source {
 public:
  virtual ~Source() = default;
  virtual const Checkpoint& checkpoint() const = 0;
  // Fills `out` with a box of the tensor as it is stored: dense, row-major, little-endian. Called
  // from many threads.
  virtual void read(TensorId tensor, const Box& box, std::byte* out) const = 0;

  // Whether each read waits for a server, so that reads should be few, long and side by side.
  virtual bool is_remote() const { return false; }

  // The strides of the stored tensor, in elements. A box reads fastest if it is long on the axes
  // whose strides are small.
  virtual Shape strides(TensorId tensor) const {
    return row_major_strides(checkpoint().tensors[tensor].shape);
  }

  // Where the tensor lies, if it is dense, row-major and little-endian there, and has no checksum
  // that a reader would have to verify.
  virtual std::optional<StoredRange> stored_range(TensorId /*tensor*/) const {
    return std::nullopt;
  }

  // Call this after the last read, and trust the values only then. Throws BadInput if the data
  // fails its stored checksum, or if a file has changed. Threads that call it at once share the
  // work. `poll` is called often, and may throw to cancel.
  virtual void verify(const std::function<void()>& /*poll*/) const {}
};

}  // namespace regraft
