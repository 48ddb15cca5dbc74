#pragma once

#include "rules/adapters/adapters.h"
#include "rules/adapters/low_rank.h"
#include "rules/adapters/peft_layout.h"

namespace regraft {

// Works out what an adapter does to each tensor that a plan makes of its base.
class BaseFollower {
 public:
  BaseFollower(Compilation& compilation, const MigratedWeights& weights, const Adapter& adapter,
               const LoadedModel& model);

  // For an item of the new model. A rejection has the place of the rule that is to blame.
  NewAdaptation follow(size_t index);

 private:
  // What the adapter does to a tensor of the old checkpoint.
  struct Start {
    Adaptation adaptation{};
    UpdateReplay::Update update{};
  };
  using Starts = std::unordered_map<Expr, const Start*>;  // By the tensor's Read.

  void start_from_stored(const Conversion& conversion, size_t first);
  Starts starts_of(size_t index) const;
  Expr with_wholes(const Starts& starts, Expr value) const;
  UpdateReplay::Update update_of(const Starts& starts, Expr value, bool is_stacked) const;
  Lora lora_of(const Tensor& tensor, LowRank update, bool is_stacked) const;

  Compilation& compilation_;
  Graph& graph_;
  const MigratedWeights& weights_;
  const Adapter& adapter_;
  const LoadedModel& model_;
  std::vector<Start> loaded_;              // By the old model's item.
  std::unordered_map<int, Start> stored_;  // By origin.
  std::unordered_map<int, size_t> items_;  // For each origin that loading only renames.
};

}  // namespace regraft
