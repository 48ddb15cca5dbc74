#pragma once

#include "engine/execute/budget.h"

namespace regraft {

// Computes parts of a plan's tensors into a sink. The constructor reads no tensor data, and checks
// all that it can: it throws BadInput if the memory cap is too low, if the device cannot be used,
// and, unless it is for a dry run, if LibTorch is needed but missing. It borrows its arguments.
class Run {
 public:
  // Parts are started in the given order. Each tensor must have a value.
  Run(const Plan& plan, Sources sources, std::vector<Part> parts, const ExecuteOptions& options,
      int64_t part_bytes = 0, bool is_dry_run = false);

  // Verifies the sources after computing. Returns the findings about the data, at most one per
  // tensor, in the plan's order.
  Diagnostics execute(Sink& sink) const;

  int64_t output_bytes() const { return requirements_.output_bytes; }
  Resources resources() const;

 private:
  const Plan& plan_;
  Sources sources_;
  std::vector<Part> parts_;
  const ExecuteOptions& options_;
  Schedule schedule_;
  Devices devices_;
  Requirements requirements_;
  Budget budget_;
};

}  // namespace regraft
