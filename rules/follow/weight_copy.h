#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rules/follow/optimizer.h"

namespace regraft {

// An entry that holds other values for the same weights, such as an EMA.
struct WeightCopy {
  ValueId node = 0;
  bool is_positional = false;  // A list with an item for each parameter.
  Prefixes prefixes{};
  std::vector<Weight> weights{};  // Under the weights' names.
  std::vector<Weight> others{};   // Scalars of its own, such as `n_averaged`.
};

// Told by names and shapes, whatever the entry is called.
std::optional<WeightCopy> as_weight_copy(const OutputBuilder& builder, ValueId node,
                                         const MigratedWeights& result,
                                         const Parameters& parameters);

// Runs every rule on the copy, and returns its new node.
ValueId follow_copy(OutputBuilder& builder, const WeightCopy& copy, const std::string& path,
                    const MigratedWeights& result, const Transform& transform,
                    Diagnostics& diagnostics);

}  // namespace regraft
