#pragma once

#include "rules/compile/compile.h"

namespace regraft {

// What a plan does to the model that an adapter was trained on.
struct MigratedBase {
  const MigratedWeights& weights;
  Json old_config;
  Json config;
};

// The adapter that does to the new base what `source` did to the old one. It has no builder after
// an error.
MigratedCheckpoint follow_base(Compilation& compilation, const MigratedBase& base,
                               const LoadedCheckpoint& source);

}  // namespace regraft
