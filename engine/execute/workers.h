#pragma once

#include <functional>

#include "engine/storage/storage.h"

namespace regraft {

// Runs `work` on each of `count` new threads, while this one calls `tick` every few milliseconds.
// The first exception, from either, makes each worker's `poll` throw, and is thrown again here once
// all have ended.
void run_workers(int count, const std::function<void(const Poll& poll)>& work, const Poll& tick);

}  // namespace regraft
