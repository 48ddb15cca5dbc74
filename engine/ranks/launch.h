#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace regraft {

// A process's place in a job, as its launcher tells it.
struct Launch {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  // Among the ranks of its machine.
  std::string host{};  // Of the store. A job of one rank has none.
  uint16_t port = 0;
  bool launcher_serves = false;  // torchrun hosts the store itself. Otherwise rank 0 does.
};

using Environment = std::function<const char*(const char* name)>;

// Reads the variables of torchrun, mpirun or srun. Empty if there are none. Throws BadInput if they
// are incomplete or make no sense.
std::optional<Launch> find_launch(const Environment& environment);

}  // namespace regraft
