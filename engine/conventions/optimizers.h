#pragma once

#include "engine/checkpoint/checkpoint.h"

namespace regraft {

// The state dict of a torch.optim optimizer.
struct Optimizer {
  struct Slot {
    size_t group = 0;
    std::optional<std::string> name{};
    std::optional<ValueId> state{};  // A map such as {step, exp_avg}. There may be none yet.
    std::optional<Shape> shape{};    // Of the parameter, if its state tells.
  };

  ValueId node = 0;
  std::vector<ValueId> groups;
  std::vector<Slot> slots;     // One for each parameter, through the groups in turn.
  bool has_names = false;      // From `param_names`, or as keys.
  bool keyed_by_name = false;  // As torch.distributed.checkpoint saves it.
};

std::optional<Optimizer> as_optimizer(const Checkpoint& checkpoint, ValueId node);

}  // namespace regraft
