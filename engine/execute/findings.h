#pragma once

#include <map>
#include <string>

#include "engine/core/diagnostic.h"
#include "engine/plan/plan.h"

namespace regraft {

// Problems found while computing the values of a tensor, or of a part of one.
struct ValueProblems {
  std::string overflow;  // A description of the first overflow.
  std::string_view overflow_help;
  bool not_equal = false;
  // These count values in narrowing casts. They are doubles since shared values count at each use.
  double nonzero_count = 0;
  double zeroed_count = 0;

  void add(const ValueProblems& later);
  bool is_harmless() const {
    return overflow.empty() && !not_equal && zeroed_count * 100 <= nonzero_count;
  }
};

// Returns the most serious of findings that are not harmless.
Diagnostic diagnose(const ValueProblems& findings, const PlannedTensor& tensor);
// Lists them in order. A `not-equal` gets its tensor's other names, whose values it may compare.
Diagnostics with_tied_names(std::map<TensorId, Diagnostic> diagnostics, const Checkpoint& output);

}  // namespace regraft
