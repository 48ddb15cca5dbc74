#pragma once

#include "engine/checkpoint/layout.h"

namespace regraft {

// The bytes of a file around its tensors. A streamed output needs each as soon as it is known,
// which is when the tensors on both sides have their checksums. Not for several threads at once.
class StreamedGaps {
 public:
  StreamedGaps(const FileLayout& file, const std::vector<TensorInfo>& tensors);

  // Call this when the placement at this offset is written. Returns whether to `take` now.
  bool finish(int64_t offset_bytes);
  // The gaps that have become known, zeros and all.
  std::vector<Patch> take(std::span<const uint32_t> checksums);

 private:
  const FileLayout& file_;
  // Gap i ends where placement i begins, and the last one ends the file.
  std::vector<int64_t> starts_;
  std::vector<int64_t> ends_;
  std::vector<int64_t> awaited_;  // How many placements each waits for.
  std::vector<size_t> known_;
  int64_t bytes_since_taking_ = 0;
};

}  // namespace regraft
