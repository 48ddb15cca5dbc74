#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace regraft::cli {

// While it lives, `new` on this thread ends the process rather than take it past the cap. Nothing
// is unwound, since not every library can be, so stop it before there is anything to clean up.
class MemoryWatch {
 public:
  // `refuse` tells the user, and returns the exit code.
  MemoryWatch(int64_t cap_bytes, std::function<int()> refuse);
  MemoryWatch(const MemoryWatch&) = delete;
  MemoryWatch& operator=(const MemoryWatch&) = delete;
  ~MemoryWatch() { stop(); }

  void stop();
  void before_allocating(size_t size_bytes);

 private:
  size_t cap_bytes_;
  size_t unchecked_bytes_ = 0;  // So much may be allocated before the next measurement.
  std::function<int()> refuse_;
};

}  // namespace regraft::cli
