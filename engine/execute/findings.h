#pragma once

#include <string>

#include "engine/core/diagnostic.h"
#include "engine/plan/plan.h"

namespace regraft {

// What the values of a tensor, or of a part of one, showed.
struct Findings {
  std::string overflow;  // The first that was met, in words.
  bool overflow_in_cast = false;
  bool not_equal = false;
  // Of the values that met a narrowing cast. Doubles, since a shared value counts at each use.
  double nonzero_count = 0;
  double zeroed_count = 0;

  void add(const Findings& later);
};

// The gravest of them, if any.
std::optional<Diagnostic> diagnose(const Findings& findings, const PlannedTensor& tensor);

}  // namespace regraft
