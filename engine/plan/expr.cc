#include "engine/plan/expr.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "engine/core/overloaded.h"

namespace regraft {

bool op::Fill::Constant::operator==(const Constant& other) const {
  const auto bits = [](auto number) { return std::bit_cast<uint64_t>(number); };
  return value.index() == other.value.index() &&
         std::visit(bits, value) == std::visit(bits, other.value);
}

std::vector<Expr> inputs(Expr expr) {
  using List = std::vector<Expr>;
  return std::visit(Overloaded{
                        [](const op::Read&) { return List{}; },
                        [](const op::Fill&) { return List{}; },
                        [](const op::View& op) { return List{op.input}; },
                        [](const op::Reshape& op) { return List{op.input}; },
                        [](const op::Gather& op) { return List{op.input}; },
                        [](const op::Lookup& op) { return List{op.input, op.indices}; },
                        [](const op::Cast& op) { return List{op.input}; },
                        [](const op::TopK& op) { return List{op.input}; },
                        [](const op::Reduce& op) { return List{op.input}; },
                        [](const op::Interpolate& op) { return List{op.input}; },
                        [](const op::Matmul& op) { return List{op.left, op.right}; },
                        [](const op::Concat& op) { return op.inputs; },
                        [](const op::Elementwise& op) { return op.inputs; },
                        [](const op::AssertEqual& op) { return op.inputs; },
                    },
                    expr->op);
}

std::vector<Expr> reachable(const std::vector<Expr>& roots) {
  std::unordered_set<Expr> seen;
  std::vector<Expr> found;
  const auto visit = [&](Expr expr) {
    if (seen.insert(expr).second) found.push_back(expr);
  };
  std::ranges::for_each(roots, visit);
  for (size_t next = 0; next < found.size();) std::ranges::for_each(inputs(found[next++]), visit);
  std::ranges::sort(found, {}, &Node::id);
  return found;
}

}  // namespace regraft
