#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace regraft {

// A process's rank in a distributed job, as given by the launcher's environment variables.
struct Launch {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  // The rank among the processes on this machine.
  std::string host{};  // The store's host. It is empty if there is only one rank.
  uint16_t port = 0;
  bool launcher_hosts_store = false;  // torchrun hosts the store itself. Otherwise rank 0 does.
};

using Environment = std::function<const char*(const char* name)>;

// Reads the variables of torchrun, mpirun or srun, and returns nullopt if there are none. Throws
// BadInput if they are incomplete or invalid.
std::optional<Launch> find_launch(const Environment& environment);

}  // namespace regraft
