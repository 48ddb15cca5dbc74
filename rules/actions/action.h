#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "rules/syntax/arguments.h"

namespace regraft {

class ActionContext;
struct Item;

// A row of the table of actions.
struct Action {
  enum class Selects : uint8_t {
    tensors,
    names,           // `_extra_state` too.
    target,          // The target's names, if there is a target.
    both,            // The names of the working set and of the target.
    tensors_or_one,  // With no selector, it runs once.
  };

  std::string_view name;
  std::string_view help;
  Keys keys;
  std::string_view shorthand{};  // The key that a bare value stands for.
  // One of these two: for each tensor that has a value, or once for the whole selection.
  void (*each)(ActionContext&, const Item&, const Args&) = nullptr;
  void (*all)(ActionContext&) = nullptr;
  Selects selects = Selects::tensors;
  bool keeps_original = false;                // Its results stand beside the selected tensor.
  bool must_have_effect = false;              // Else the warning `no-effect`.
  void (*check)(const Arguments&) = nullptr;  // Rejects what no checkpoint could put right.
  std::vector<std::string> variables{};       // Names that it adds to expressions.
  // If it multiplies tensors: at least how many stand in the place of this one afterwards.
  int64_t (*result_count)(const ActionContext&, const Item&, const Args&) = nullptr;
};

struct ActionCall {
  const Action* action = nullptr;
  Span span;  // Of the action's key.
  Arguments arguments;
};

const std::vector<Action>& all_actions();
const Action* find_action(std::string_view name);
// Whether it has a name template for its results.
bool makes_names(const ActionCall& call);

// The families, a file each.
std::vector<Action> name_actions();
std::vector<Action> layout_actions();
std::vector<Action> einops_actions();
std::vector<Action> resize_actions();
std::vector<Action> split_actions();
std::vector<Action> join_actions();
std::vector<Action> value_actions();
std::vector<Action> compute_actions();
std::vector<Action> initializer_actions();
std::vector<Action> expect_actions();
std::vector<Action> quantize_actions();
Action dequantize_action();
Action merge_action(const Key& into, const Key& order);
Action transformers_names_action();
Action merge_lora_action();

}  // namespace regraft
