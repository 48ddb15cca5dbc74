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

// Groups diagnostics that say the same about different tensors, and limits the groups of each code.
std::vector<DiagnosticGroup> group_diagnostics(std::span<const Diagnostic> diagnostics);

}  // namespace regraft
