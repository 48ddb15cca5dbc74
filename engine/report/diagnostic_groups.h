#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/core/diagnostic.h"

namespace regraft {

struct DiagnosticGroup {
  const Diagnostic* first = nullptr;
  std::string others{};  // "likewise for 11 more: blocks.{1..11}.weight", printable, or empty.
};

// Folds those that say the same thing of different tensors, and bounds the number of each code.
std::vector<DiagnosticGroup> group_diagnostics(std::span<const Diagnostic> diagnostics);

}  // namespace regraft
