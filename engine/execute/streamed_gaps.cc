#include "engine/execute/streamed_gaps.h"

#include <algorithm>
#include <set>
#include <utility>

namespace regraft {

StreamedGaps::StreamedGaps(const FileLayout& file, const std::vector<TensorInfo>& tensors)
    : file_(file), starts_(1, 0) {
  // An empty tensor is never written, and its checksum is known from the start.
  for (const Placement& placement : file.placements) {
    const int64_t size_bytes = tensors[placement.tensor].size_bytes();
    if (size_bytes == 0) continue;
    awaited_.push_back(ends_.empty() ? 1 : 2);
    ends_.push_back(placement.offset_bytes);
    starts_.push_back(placement.offset_bytes + size_bytes);
  }
  awaited_.push_back(std::ssize(ends_));
  ends_.push_back(file.size_bytes);
  if (ends_.size() == 1 && !file.copy_from) known_ = {0};
}

bool StreamedGaps::finish(int64_t offset_bytes) {
  // Framing a file takes time for each of its tensors, so it is not done after each.
  constexpr int64_t kBytesPerTaking = int64_t{4} << 20;
  const size_t index = std::ranges::lower_bound(ends_, offset_bytes) - ends_.begin();
  const size_t last = ends_.size() - 1;
  for (const size_t gap : std::set<size_t>{index, index + 1, last}) {
    if (--awaited_[gap] == 0 && starts_[gap] < ends_[gap]) known_.push_back(gap);
  }
  bytes_since_taking_ += starts_[index + 1] - offset_bytes;
  return !known_.empty() && (bytes_since_taking_ >= kBytesPerTaking || awaited_[last] == 0);
}

std::vector<Patch> StreamedGaps::take(std::span<const uint32_t> checksums) {
  std::ranges::sort(known_);
  std::vector<Patch> gaps;
  for (const size_t gap : std::exchange(known_, {}))
    gaps.push_back({starts_[gap], std::string(ends_[gap] - starts_[gap], '\0')});
  bytes_since_taking_ = 0;
  if (gaps.empty() || !file_.framing) return gaps;
  for (const Patch& patch : file_.framing(checksums)) {
    const auto after = std::ranges::upper_bound(gaps, patch.offset_bytes, {}, &Patch::offset_bytes);
    if (after == gaps.begin()) continue;
    Patch& gap = after[-1];
    const auto start = static_cast<size_t>(patch.offset_bytes - gap.offset_bytes);
    if (start < gap.bytes.size()) gap.bytes.replace(start, patch.bytes.size(), patch.bytes);
  }
  return gaps;
}

}  // namespace regraft
