#pragma once

#include <string>
#include <vector>

#include "rules/apply/migrated_weights.h"

namespace regraft {

// The model's parameters before and after, as `model.parameters()` would list them: no buffers,
// and a tied tensor once.
struct Parameters {
  explicit Parameters(const MigratedWeights& result);

  std::vector<const SourceTensor*> before;
  std::vector<const Tensor*> after;
};

// What the rules did that could make an entry wrong.
struct WeightChanges {
  WeightChanges(const MigratedWeights& result, const Parameters& parameters);

  bool names = false;   // Of any tensor, a tensor added or dropped included.
  bool shapes = false;  // Of any tensor.
  bool layout = false;  // Of any tensor, its shape included.
  bool parameter_names = false;
  std::string parameter_places;  // How parameters changed in number, order, shape or layout.
  Span span;                     // Of a rule that is to blame.
};

}  // namespace regraft
