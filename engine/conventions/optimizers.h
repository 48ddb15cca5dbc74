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

// torchtitan saves "state.a.weight.exp_avg" and "param_groups.a.weight.lr". This gives the same as
// an optimizer that is keyed by name and has a group for each parameter. Empty for any other node.
std::optional<ValueId> unflatten_optimizer(Tree& tree, ValueId node);
ValueId flatten_optimizer(Tree& tree, ValueId optimizer);

// What a key of a parameter's state holds, where its shape does not tell.
enum class StateKind : uint8_t {
  other,
  scalar,    // One number, even beside a parameter that is one number too.
  factored,  // Rows or columns, which cannot move as the parameter does.
  table,     // bitsandbytes' codes, which are the same for every parameter.
  flat,      // Beside this key, LBFGS keeps vectors that run through all parameters.
  weights,   // Master weights, or another copy of the parameter.
};
StateKind state_kind(std::string_view key);

// What torch.optim fills this key with before the first step. Empty if that is not known.
std::optional<double> initial_state(const Tree& tree, ValueId group, std::string_view key);
// Adagrad makes its state when it is built, and so fails on a parameter that is loaded without any.
inline bool is_state_required(std::string_view key) { return key == "sum"; }
// Whether a scheduler of torch.optim or mmengine keeps a list with an item for each group here.
bool is_list_by_group(std::string_view key);

}  // namespace regraft
