#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace regraft {

// Empty if it is not set.
std::string environment_variable(const char* name);
// $REGRAFT_PYTHON, else the python3 beside this program, else the one on the path.
std::string find_python();

// A program whose standard input is a two-way channel to this process. It is killed when this
// object goes, or the thread that started it ends.
class ChildProcess {
 public:
  // `inherited` is one more descriptor for the child, or -1. Throws std::system_error.
  explicit ChildProcess(std::vector<std::string> command, int inherited = -1);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  // Sends the text, and waits for a line in answer. Empty if the child has ended or never started.
  std::optional<std::string> ask(std::string_view text) const;

 private:
  pid_t child_ = -1;
  int channel_ = -1;
};

}  // namespace regraft
