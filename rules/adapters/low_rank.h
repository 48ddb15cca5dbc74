#pragma once

#include "rules/actions/adapter.h"

namespace regraft {

// A LoRA in the axes of its weight, and a last one for the rank: the update is
// scale * sum(b * a, -1). A factor has size 1 on the axes along which it does not vary, so a move
// of the weight is the same move of each.
struct LowRank {
  Expr a{};
  Expr b{};
  double scale = 1;
  Lora::Kind kind = Lora::Kind::layer;
  Expr magnitude{};         // As b, with rank 1.
  int64_t dora_inputs = 0;  // How many weights each magnitude is the norm of. 0 once some are gone.
};

LowRank as_low_rank(Graph& graph, const Lora& lora, const Shape& shape);
// For a layer of this shape that lies in this way, or else as the update does. Rejects an update
// that PEFT cannot hold.
Lora as_lora(Graph& graph, LowRank update, const Shape& shape, bool is_stacked,
             std::optional<bool> has_inputs_first);

// Gives the change of an expression's value when its reads get their updates, as Replay gives that
// of an optimizer's state.
class UpdateReplay {
 public:
  using Update = std::optional<LowRank>;  // Empty if nothing changes.

  // `updated` gives the value that an operand with no update has beside the adapter. With
  // `is_stacked`, each index of the first of three axes keeps factors of its own.
  UpdateReplay(Graph& graph, std::function<Update(Expr)> update_of_read,
               std::function<Expr(Expr)> updated, bool is_stacked)
      : graph_(graph),
        update_of_read_(std::move(update_of_read)),
        updated_(std::move(updated)),
        is_stacked_(is_stacked) {}

  // Rejects an operation after which the update has no low rank.
  Update operator()(Expr expr);

 private:
  Update replay(Expr node);
  LowRank moved(Expr node, LowRank update);
  LowRank concatenated(Expr node, std::vector<Update> members);
  Update computed(Expr node, std::vector<Update> operands);
  Update multiplied(LowRank update, Expr factor, const char* text);
  LowRank summed(Expr node, LowRank update);
  LowRank projected(LowRank update, Expr matrix, int axis);

  Graph& graph_;
  std::function<Update(Expr)> update_of_read_;
  std::function<Expr(Expr)> updated_;
  bool is_stacked_;
  std::unordered_map<Expr, Update> done_;
};

}  // namespace regraft
