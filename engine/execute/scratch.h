#pragma once

#include <cstddef>
#include <cstdint>

namespace regraft {

// A stack allocator for one worker. Its memory is page-aligned, and only the part that is used
// becomes resident.
class Scratch {
 public:
  // Each buffer's size is rounded up to a multiple of this.
  static constexpr int64_t kPaddingBytes = 64;

  class Buffer {
   public:
    Buffer(Scratch& scratch, int64_t size_bytes);
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() { scratch_.used_bytes_ = start_bytes_; }
    std::byte* data() const { return scratch_.memory_ + start_bytes_; }

   private:
    Scratch& scratch_;
    int64_t start_bytes_;
  };

  explicit Scratch(int64_t size_bytes);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  Buffer take(int64_t size_bytes) { return {*this, size_bytes}; }
  int64_t offset_bytes(const std::byte* address) const { return address - memory_; }

 private:
  static constexpr int64_t kHugePageBytes = int64_t{2} << 20;

  std::byte* memory_;
  int64_t limit_bytes_;
  int64_t size_bytes_;
  int64_t used_bytes_ = 0;
};

}  // namespace regraft
