#pragma once

#include "engine/execute/budget.h"
#include "engine/execute/device.h"

namespace regraft {

// Computes some of a plan's tensors into a sink. The constructor checks all that it can before
// anything is written: it throws BadInput as `estimate` does, and if LibTorch is needed but
// missing. It borrows the plan, the sources and the options.
class Run {
 public:
  // Tensors are started in the given order. Each must have a value.
  Run(const Plan& plan, Sources sources, std::vector<TensorId> tensors,
      const ExecuteOptions& options);

  // Verifies the sources after computing. Returns the findings about the data, at most one per
  // tensor, in the plan's order.
  Diagnostics execute(Sink& sink) const;

  int64_t output_bytes() const { return requirements_.output_bytes; }

 private:
  const Plan& plan_;
  Sources sources_;
  std::vector<TensorId> tensors_;
  const ExecuteOptions& options_;
  Requirements requirements_;
  Devices devices_;
  Budget budget_;
};

}  // namespace regraft
