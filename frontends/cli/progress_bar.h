#pragma once

#include <chrono>
#include <cstdint>

namespace regraft::cli {

// A one-line progress bar on standard error, which is erased at the end.
class ProgressBar {
 public:
  explicit ProgressBar(bool visible) : visible_(visible) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { wipe(); }

  void update(int64_t done_bytes, int64_t total_bytes);
  void wipe();

 private:
  using Clock = std::chrono::steady_clock;

  bool visible_;
  bool drawn_ = false;
  Clock::time_point started_at_;
  Clock::time_point drawn_at_;
};

}  // namespace regraft::cli
