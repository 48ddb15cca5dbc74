#pragma once

#include <functional>

#include "engine/storage/storage.h"

namespace regraft {

// Runs `work` on each of `count` new threads, while this thread calls `tick` every 10 ms. After the
// first exception from either, every worker's `poll` throws. That exception is rethrown here once
// all the workers have ended.
void run_workers(int count, const std::function<void(const Poll& poll)>& work, const Poll& tick);

}  // namespace regraft
