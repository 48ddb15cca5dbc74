#include "frontends/cli/progress_bar.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "engine/core/text.h"

namespace regraft::cli {
namespace {

constexpr size_t kBarColumns = 24;
constexpr std::chrono::milliseconds kFrame{100};

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void ProgressBar::update(int64_t done_bytes, int64_t total_bytes) {
  const Clock::time_point now = Clock::now();
  if (!visible_ || total_bytes <= 0 || (drawn_ && now - drawn_at_ < kFrame)) return;
  if (!drawn_) started_at_ = now;
  drawn_ = true;
  drawn_at_ = now;

  const auto done = static_cast<double>(done_bytes);
  const double share = std::clamp(done / static_cast<double>(total_bytes), 0.0, 1.0);
  std::string line = fmt::format("{:3}% [{:{}}] {} of {}", static_cast<int>(share * 100),
                                 std::string(static_cast<size_t>(share * kBarColumns), '='),
                                 kBarColumns, size_text(done_bytes), size_text(total_bytes));
  const double seconds = std::chrono::duration<double>(now - started_at_).count();
  if (seconds > 0.5 && share > 0) {
    const auto left = static_cast<int64_t>(seconds * (1 - share) / share);
    line += fmt::format(", {}/s, {}:{:02} left", size_text(static_cast<int64_t>(done / seconds)),
                        left / 60, left % 60);
  }
  // The line is cut to the terminal's width, since a wrapped line cannot be redrawn.
  std::cerr << '\r' + line.substr(0, terminal_columns() - 1) + "\x1b[K";
}

void ProgressBar::wipe() {
  if (drawn_) std::cerr << "\r\x1b[K";
  drawn_ = false;
}

}  // namespace regraft::cli
