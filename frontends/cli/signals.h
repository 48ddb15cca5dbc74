#pragma once

namespace regraft::cli {

// Makes a closed pipe or a file-size limit fail the write, instead of killing the process.
void ignore_write_signals();

// After this call, SIGINT, SIGTERM and SIGHUP only request a stop, so that the run can clean up.
void defer_stop_signals();
// Throws OutsideFailure if one of those signals has arrived.
void throw_if_asked_to_stop();
// Re-raises that signal, if any. A shell loop stops on death by a signal, but not on an exit code.
void die_if_asked_to_stop();

}  // namespace regraft::cli
