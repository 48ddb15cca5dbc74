#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "engine/compare/compare.h"

namespace regraft {

struct OpenedWeights {
  std::unique_ptr<Source> source;
  Weights weights;

  WeightsView view() const { return {*source, weights}; }
};

// Two checkpoints to hold side by side. `entry` need be in only one: the other's weights are then
// found as usual. Throws Failure.
std::pair<OpenedWeights, OpenedWeights> open_pair(const Path& a, const Path& b,
                                                  const std::optional<std::string>& entry);

}  // namespace regraft
