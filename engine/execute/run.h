#pragma once

#include "engine/execute/budget.h"
#include "engine/execute/device.h"

namespace regraft {

// Computes some of a plan's tensors into a sink. Making one checks all that can be checked before
// anything is written: it throws BadInput as `estimate` does, and if LibTorch is needed and absent.
// It borrows the plan, the sources and the options.
class Run {
 public:
  // Tensors are started in this order. Each has a value.
  Run(const Plan& plan, Sources sources, std::vector<TensorId> tensors,
      const ExecuteOptions& options);

  // Returns what the data showed, one diagnostic a tensor, in the plan's order. By then the sources
  // have been verified.
  Diagnostics execute(Sink& sink) const;

  int64_t output_bytes() const { return demand_.output_bytes; }

 private:
  const Plan& plan_;
  Sources sources_;
  std::vector<TensorId> tensors_;
  const ExecuteOptions& options_;
  Demand demand_;
  Devices devices_;
  Budget budget_;
};

}  // namespace regraft
