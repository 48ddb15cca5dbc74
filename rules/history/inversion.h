#pragma once

#include "rules/history/sequence.h"

namespace regraft {

// Makes the old weights of the new ones. What `planned` loses comes from `spare`, if that is given
// and has it, and is otherwise an `irreversible` error. It borrows all of its arguments.
Transform inverse_of(Compilation& compilation, const Sequence& forward,
                     const MigratedWeights& planned, const LoadedCheckpoint* spare);

}  // namespace regraft
