#pragma once

namespace regraft::cli {

// A closed pipe or a file-size limit then fails a write, which is cleaned up after like any other.
void ignore_write_signals();

// From here on SIGINT, SIGTERM and SIGHUP only ask to stop, so that the run can clean up.
void defer_stop_signals();
// Throws OutsideFailure if one has come.
void throw_if_asked_to_stop();
// Ends the process by that signal, if any. A shell stops its loop for that, and not for an exit.
void die_if_asked_to_stop();

}  // namespace regraft::cli
