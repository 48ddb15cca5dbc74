#pragma once

#include "engine/conventions/optimizers.h"
#include "rules/follow/context.h"

namespace regraft {

// False for the optimizer of another network, such as a discriminator, as far as shapes tell.
bool may_train(const Optimizer& optimizer, const Parameters& parameters);

// Which parameter each slot of an optimizer is.
struct SlotNames {
  std::vector<const SourceTensor*> parameters;  // One for each slot.
  NameMatches matches{};                        // Of an optimizer that has names.
  bool is_assumed = false;
  // Where the groups go by a rule: the group of a parameter, or empty for a frozen one.
  std::function<std::optional<size_t>(const std::string& name, Expr value)> group_of{};
};

// Empty unless the optimizer has names, and they are all weights.
std::optional<SlotNames> match_own_names(const FollowContext& context, const Optimizer& optimizer);
// Rejects with `ambiguous-state` what it cannot tell.
SlotNames name_slots(const FollowContext& context, const Optimizer& optimizer,
                     const FollowItem& item, const std::string& path);

// Of an optimizer that is not followed. Empty if its slots still fit the parameters.
std::optional<Staleness> optimizer_staleness(const FollowContext& context,
                                             const Optimizer& optimizer,
                                             const std::optional<SlotNames>& named);
// The parameters of an optimizer that plainly holds only some. Empty if shapes do not tell.
std::optional<SlotNames> match_some_parameters(const FollowContext& context,
                                               const Optimizer& optimizer);

using SlotsByValue = std::unordered_map<Expr, const Optimizer::Slot*>;  // By the parameter's Read.

// Makes the state of each new parameter from that of the old ones.
class StateMover {
 public:
  StateMover(const FollowContext& context, const Optimizer& optimizer, const SlotsByValue& slots,
             const std::string& path, const Span& span);
  // Empty if the optimizer will make it at its first step. `group` is the node of its settings.
  std::optional<ValueId> state_of(const Tensor& parameter, ValueId group);

 private:
  using Members = std::unordered_map<Expr, ValueId>;
  struct Move;
  void check_can_move(const Tensor& parameter, Expr first) const;
  ValueId move(Move& how, const Members& members, const std::string& key, int depth);
  Expr move_tensor(Move& how, const Members& members, const std::string& key);
  std::optional<ValueId> fresh_state(const Tensor& parameter, ValueId group);
  Expr master_weights(const Tensor& parameter, const std::string& key, DType dtype);

  const FollowContext& context_;
  const Optimizer& optimizer_;
  const SlotsByValue& slots_;
  const std::string& path_;
  const Span& span_;
  std::map<std::string, std::unordered_map<std::string, Expr>> masters_;  // By key, then by name.
};

struct FollowedOptimizer {
  std::vector<const SourceTensor*> before;
  std::vector<std::vector<const Tensor*>> after;  // By group.
  size_t old_group_count = 0;
  std::vector<size_t> old_groups;  // The group that each takes its settings from.
};

// Rewrites the optimizer's node in place, so that it fits the result's parameters.
FollowedOptimizer follow_optimizer(const FollowContext& context, const Optimizer& optimizer,
                                   const FollowItem& item, const std::string& path);

}  // namespace regraft
