#pragma once

#include "engine/conventions/optimizers.h"
#include "rules/follow/follow.h"

namespace regraft {

// How the names of an entry differ from the weights': "module." before them, say.
struct Prefixes {
  std::string entry;
  std::string weights;

  std::string to_weights(const std::string& name) const;
  std::string to_entry(const std::string& name) const;
};

// The prefixes under which each of `names` is a weight. `fits` may ask more of each pair.
std::optional<Prefixes> match_names(const std::vector<std::string>& names,
                                    const std::vector<SourceTensor>& weights,
                                    const std::function<bool(size_t, const SourceTensor&)>& fits);

// False for the optimizer of another network, such as a discriminator, as told by shapes.
bool may_train(const Optimizer& optimizer, const Parameters& parameters);

struct Naming {
  std::vector<const SourceTensor*> parameters;  // One for each slot.
  Prefixes prefixes{};
  bool is_assumed = false;
};

// Which parameter each slot is. Rejects with `ambiguous-state` what it cannot tell.
Naming name_slots(const Optimizer& optimizer, const Grouping& grouping,
                  const MigratedWeights& result, const Parameters& parameters,
                  bool source_has_order);

[[noreturn]] void reject_state(std::string message, std::string help);

using ParameterNames = std::vector<std::vector<std::string>>;  // By group.

// Rewrites the optimizer's node in place, so that it fits the result's parameters, and returns
// those that it then holds: none after an error.
ParameterNames follow_optimizer(OutputBuilder& builder, const Optimizer& optimizer,
                                const std::string& path, const Grouping& grouping,
                                const MigratedWeights& result, bool source_has_order,
                                Diagnostics& diagnostics);

}  // namespace regraft
