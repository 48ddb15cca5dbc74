#include "engine/plan/substitute.h"

#include <algorithm>
#include <unordered_set>

namespace regraft {
namespace {

// The nodes of one kind in an expression, each once, from left to right.
template <class Operation>
std::vector<Expr> nodes_of(Expr expr, bool enters_indices) {
  std::vector<Expr> found;
  std::unordered_set<Expr> seen;
  bool has_forked = false;  // No node can repeat before that, so a plain chain needs no `seen`.
  for (std::vector<Expr> pending = {expr}; !pending.empty();) {
    has_forked = has_forked || pending.size() > 1;
    const Expr node = pending.back();
    pending.pop_back();
    if (has_forked && !seen.insert(node).second) continue;
    if (is<Operation>(node)) found.push_back(node);
    std::vector<Expr> operands = inputs(node);
    if (is<op::Lookup>(node) && !enters_indices) operands.pop_back();
    pending.insert(pending.end(), operands.rbegin(), operands.rend());
  }
  return found;
}

}  // namespace

Expr Substitution::operator()(Expr expr) {
  if (const Expr replaced = replace_(expr)) return replaced;
  if (expr->depth == 0) return expr;
  if (const auto found = done_.find(expr); found != done_.end()) return found->second;
  std::vector<Expr> operands = inputs(expr);
  for (Expr& operand : operands) operand = (*this)(operand);
  return done_[expr] = graph_.with_inputs(expr, operands);
}

std::vector<Expr> reads_of(Expr expr) { return nodes_of<op::Read>(expr, true); }
std::vector<Expr> value_reads_of(Expr expr) { return nodes_of<op::Read>(expr, false); }

Expr with_indices_of(Graph& graph, Expr copy, Expr original) {
  const std::vector<Expr> own = nodes_of<op::Lookup>(copy, false);
  const std::vector<Expr> wanted = nodes_of<op::Lookup>(original, false);
  if (!std::ranges::equal(own, wanted, {}, &Node::shape, &Node::shape)) return nullptr;
  if (own.empty()) return copy;
  Substitution rebuild(graph, [&](Expr node) -> Expr {
    const auto found = std::ranges::find(own, node);
    if (found == own.end()) return nullptr;
    return graph.with_inputs(
        node, {rebuild(inputs(node).front()), inputs(wanted[found - own.begin()]).back()});
  });
  return rebuild(copy);
}

}  // namespace regraft
