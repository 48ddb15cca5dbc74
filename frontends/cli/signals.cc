#include "frontends/cli/signals.h"

#include <atomic>
#include <csignal>

#include "engine/core/errors.h"

namespace regraft::cli {
namespace {

// This is global because a signal handler cannot reach anything else.
std::atomic<int> stop_signal = 0;

void note_stop_signal(int number) { stop_signal = number; }

}  // namespace

void ignore_write_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void defer_stop_signals() {
  std::signal(SIGINT, note_stop_signal);
  std::signal(SIGTERM, note_stop_signal);
  // Under nohup, SIGHUP must stay ignored.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) std::signal(SIGHUP, note_stop_signal);
}

void throw_if_asked_to_stop() {
  if (stop_signal != 0) throw OutsideFailure("the run was interrupted; the output is as it was");
}

void die_if_asked_to_stop() {
  if (stop_signal == 0) return;
  std::signal(stop_signal, SIG_DFL);
  std::raise(stop_signal);
}

}  // namespace regraft::cli
