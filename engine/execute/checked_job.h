#pragma once

#include "engine/execute/device.h"

namespace regraft {

// Runs the job, whose inputs it may spoil. True if finite operands gave infinity, NaN or a wrapped
// integer.
bool run_checked(const Devices& devices, const Node& node, const BackendJob& job);

}  // namespace regraft
