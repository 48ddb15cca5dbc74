#include "engine/plan/replay.h"

#include <algorithm>

namespace regraft {

Expr Replay::operator()(Expr expr) {
  if (const auto found = done_.find(expr); found != done_.end()) return found->second;
  return done_[expr] = replay(expr);
}

Expr Replay::replay(Expr node) {
  if (is<op::Read>(node)) return stand_in_(node);
  if (is<op::Concat>(node)) return replay_concat(node);
  if (is<op::Cast>(node) || is<op::AssertEqual>(node)) return (*this)(inputs(node).front());
  if (!only_moves_data(node) && !is<op::Lookup>(node)) return nullptr;
  std::vector<Expr> operands = inputs(node);  // A look-up keeps the indices that it has.
  operands.front() = (*this)(operands.front());
  return operands.front() ? graph_.with_inputs(node, operands) : nullptr;
}

Expr Replay::replay_concat(Expr node) {
  const std::vector<Expr> members = inputs(node);
  std::vector<Expr> moved;
  moved.reserve(members.size());
  for (const Expr member : members) moved.push_back((*this)(member));
  const auto known = std::ranges::find_if(moved, std::identity());
  if (known == moved.end()) return nullptr;
  const DType dtype = (*known)->dtype;
  for (size_t i = 0; i < moved.size(); ++i) {
    has_padded_ = has_padded_ || !moved[i];
    moved[i] = moved[i] ? graph_.cast(moved[i], dtype)
                        : graph_.constant(padding_, members[i]->shape, dtype);
  }
  return graph_.with_inputs(node, moved);
}

}  // namespace regraft
