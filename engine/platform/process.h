#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "engine/platform/system.h"

namespace regraft {

// Returns an empty string if the variable is not set.
std::string environment_variable(const char* name);
// Returns $REGRAFT_PYTHON if set, else the python3 beside this program, else the one on $PATH.
std::string find_python();
// Finds a module or a program of Regraft's own, in a build folder or an installation.
std::optional<Path> find_own_file(std::string_view name);
// Loads a library through the module of a wheel that carries it, else from the system. Returns a
// handle for dlsym, or null.
void* load_library(std::string_view own_module, const char* system_name);

// Runs a program to its end, and returns its standard output. Empty if it fails, or cannot start.
std::optional<std::string> output_of(std::vector<std::string> command);

// A child process whose standard input is a two-way socket to this process. It is killed when this
// object is destroyed, or when the thread that started it ends.
class ChildProcess {
 public:
  // `inherited` is a descriptor to hand over to the child, or -1. Throws std::system_error.
  explicit ChildProcess(std::vector<std::string> command, int inherited = -1);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  // Sends the text and waits for a one-line reply. Returns nullopt if the child is not running.
  std::optional<std::string> request(std::string_view text) const;

 private:
  pid_t child_ = -1;
  int channel_ = -1;
};

}  // namespace regraft
