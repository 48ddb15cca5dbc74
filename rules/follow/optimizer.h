#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rules/apply/parameters.h"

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

// False for the optimizer of another network, such as a discriminator, as told by shapes.
bool may_train(const Optimizer& optimizer, const Parameters& parameters);

// What a `source.follow` item says of an optimizer.
struct Grouping {
  std::vector<Pattern> groups;
  bool sorted = false;
  Span span;

  // The first group whose pattern matches.
  std::optional<size_t> group_of(const std::string& name) const;
};

struct Naming {
  std::vector<const SourceTensor*> parameters;  // One for each slot.
  Prefixes prefixes{};
  bool is_assumed = false;
};

// Which parameter each slot is. Rejects with `ambiguous-state` what it cannot settle.
Naming name_slots(const Optimizer& optimizer, const Grouping& grouping,
                  const MigratedWeights& result, const Parameters& parameters,
                  bool source_has_order);

[[noreturn]] void reject_state(std::string message, std::string help);

}  // namespace regraft
