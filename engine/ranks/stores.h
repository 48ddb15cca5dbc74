#pragma once

#include <functional>
#include <memory>

#include "engine/backend/store.h"
#include "engine/ranks/launch.h"

namespace regraft {

// Blocks until it has reached the store. Throws std::runtime_error.
using Connect = std::function<std::unique_ptr<Store>()>;

// The way to a job's store: the c10d module, which this loads now, or failing that, Python.
Connect store_of(const Launch& launch, std::chrono::milliseconds timeout);

}  // namespace regraft
