#pragma once

#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/core/diagnostic.h"
#include "engine/plan/graph.h"

namespace regraft {

struct PlannedTensor {
  Expr value{};      // Null for a tensor that the output's tree does not reach.
  std::string name;  // For diagnostics, with the last rule that touched it.
  Span span{};
};

// The output's tree of values, with an expression in the place of each tensor.
struct Plan {
  Graph graph;
  Checkpoint output;
  std::vector<PlannedTensor> tensors;  // By the output's TensorId.
};

}  // namespace regraft
