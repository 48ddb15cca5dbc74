#pragma once

#include <functional>
#include <unordered_map>

#include "engine/plan/graph.h"

namespace regraft {

// Makes an expression's moves on other tensors, such as an optimizer's state, in their own dtype.
// In a join, a member that has no such tensor is filled with `padding`.
class Replay {
 public:
  // `stand_in` gives the tensor of the same shape that takes a Read's place, or null.
  Replay(Graph& graph, std::function<Expr(Expr)> stand_in, double padding = 0)
      : graph_(graph), stand_in_(std::move(stand_in)), padding_(padding) {}

  // Null if the expression is new or computed.
  Expr operator()(Expr expr);
  bool has_padded() const { return has_padded_; }

 private:
  Expr replay(Expr node);
  Expr replay_concat(Expr node);

  Graph& graph_;
  std::function<Expr(Expr)> stand_in_;
  double padding_;
  std::unordered_map<Expr, Expr> done_;
  bool has_padded_ = false;
};

}  // namespace regraft
