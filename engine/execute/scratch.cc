#include "engine/execute/scratch.h"

#include <fmt/format.h>

#include <stdexcept>

#include "engine/checkpoint/boxes.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/platform/system.h"

namespace regraft {

Scratch::Buffer::Buffer(Scratch& scratch, int64_t size_bytes)
    : scratch_(scratch), start_bytes_(scratch.used_bytes_) {
  const int64_t end_bytes = start_bytes_ + (divide_up(size_bytes, kPaddingBytes) * kPaddingBytes);
  if (end_bytes > scratch.limit_bytes_) throw std::logic_error("a tile outgrew its memory");
  scratch.used_bytes_ = end_bytes;
}

// The size is rounded up, since the kernel then aligns the mapping to huge pages.
Scratch::Scratch(int64_t size_bytes)
    : limit_bytes_(size_bytes),
      size_bytes_(divide_up(size_bytes, kHugePageBytes) * kHugePageBytes) {
  memory_ = static_cast<std::byte*>(platform::allocate_pages(size_bytes_));
  if (memory_ == nullptr) {
    throw OutsideFailure(fmt::format("cannot get {} of memory", size_text(size_bytes)),
                         "lower --threads or --max-memory");
  }
}

Scratch::~Scratch() { platform::free_pages(memory_, size_bytes_); }

}  // namespace regraft
