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

// Two checkpoints to compare. `entry` need be in only one: the other's weights are then
// found as usual. Throws FatalError.
std::pair<OpenedWeights, OpenedWeights> open_pair(const Location& a, const Location& b,
                                                  const std::optional<std::string>& entry);

}  // namespace regraft
