#pragma once

#include <memory>

#include "engine/backend/store.h"

namespace regraft {

// Runs torch.distributed's TCPStore in a child process, and so fits any release of torch. The
// interpreter is $REGRAFT_PYTHON, else the python3 beside this program, else the one on the path.
// The child dies with the calling thread. Throws std::runtime_error.
std::unique_ptr<Store> open_python_store(const StoreAddress& address);

}  // namespace regraft
