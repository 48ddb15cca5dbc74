#pragma once

#include <functional>
#include <unordered_map>

#include "engine/plan/graph.h"

namespace regraft {

// Rebuilds expressions with some nodes replaced by other values. Views on both sides of a
// replacement are folded together, which is how a chain of recipes becomes one pass.
class Substitution {
 public:
  // `replace` is given each node from the top down. It returns a value of the same shape, or null
  // to go on to the node's inputs.
  Substitution(Graph& graph, std::function<Expr(Expr)> replace)
      : graph_(graph), replace_(std::move(replace)) {}

  Expr operator()(Expr expr);

 private:
  Graph& graph_;
  std::function<Expr(Expr)> replace_;
  std::unordered_map<Expr, Expr> done_;
};

// The Read nodes that an expression depends on, each once, from left to right.
std::vector<Expr> reads_of(Expr expr);
// The same, without those that only give a look-up its indices.
std::vector<Expr> value_reads_of(Expr expr);

// `copy` is what the rules that gave `original` make of other tensors, such as an EMA's. Returns it
// with the original's indices in its look-ups, so that both keep the same rows. Null if their
// look-ups do not pair up.
Expr with_indices_of(Graph& graph, Expr copy, Expr original);

}  // namespace regraft
