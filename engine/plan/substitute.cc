#include "engine/plan/substitute.h"

#include <unordered_set>

namespace regraft {

Expr Substitution::operator()(Expr expr) {
  if (is<op::Read>(expr)) return replace_(expr);
  if (const auto found = done_.find(expr); found != done_.end()) return found->second;
  std::vector<Expr> operands = inputs(expr);
  for (Expr& operand : operands) operand = (*this)(operand);
  return done_[expr] = graph_.with_inputs(expr, operands);
}

std::vector<Expr> reads_of(Expr expr) {
  std::vector<Expr> reads;
  std::unordered_set<Expr> seen;
  for (std::vector<Expr> pending = {expr}; !pending.empty();) {
    const Expr node = pending.back();
    pending.pop_back();
    // No node can repeat before the first fork, so a plain chain never touches `seen`.
    if (!(pending.empty() && reads.empty() && seen.empty()) && !seen.insert(node).second) continue;
    if (is<op::Read>(node)) reads.push_back(node);
    const std::vector<Expr> operands = inputs(node);
    pending.insert(pending.end(), operands.rbegin(), operands.rend());
  }
  return reads;
}

}  // namespace regraft
