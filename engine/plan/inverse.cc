#include "engine/plan/inverse.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "engine/core/overloaded.h"
#include "engine/plan/pieces.h"

namespace regraft {
namespace {

// Walks from results to reads. A node hands pieces to its inputs once its own make it whole.
class BackwardWalk {
 public:
  // With no graph, it only finds out which reads are covered.
  BackwardWalk(Graph* graph, bool through_arithmetic)
      : graph_(graph), through_arithmetic_(through_arithmetic) {}

  void give(Expr node, Piece piece) {
    std::vector<Piece>& pieces = pieces_[node];
    if (pieces.empty()) pending_.emplace(node->id, node);
    pieces.push_back(std::move(piece));
  }

  ReadMap run() {
    while (!pending_.empty()) {
      const Expr node = pending_.top().second;
      pending_.pop();
      auto known = pieces_.extract(node);
      if (element_count(node->shape) == 0) continue;
      if (const auto whole = assemble(graph_, std::move(known.mapped()), node->shape)) {
        undo(node, whole->value);
      }
    }
    return std::move(reads_);
  }

 private:
  void undo(Expr node, Expr value) {
    const auto give_to_all = [&] {
      for (const Expr input : inputs(node)) give(input, {.value = value});
    };
    const auto arithmetic = [&] {
      if (through_arithmetic_) give_to_all();
    };
    std::visit(Overloaded{
                   [&](const op::Read&) { reads_[node] = value; },
                   [&](const op::Fill&) {},
                   [&](const op::View& op) { undo_view(node, op, value); },
                   [&](const op::Reshape& op) {
                     give(op.input,
                          {.value = graph_ ? graph_->reshape(value, op.input->shape) : nullptr});
                   },
                   [&](const op::Gather& op) {
                     Piece piece{.value = value};
                     for (const int64_t size : node->shape) piece.axes.push_back({{0, size}});
                     give(op.input, piece_at(graph_, std::move(piece), op.axis, op.indices));
                   },
                   [&](const op::Concat& op) { undo_concat(op, value); },
                   [&](const op::Cast& op) { undo_cast(node, op, value); },
                   [&](const op::AssertEqual&) { give_to_all(); },
                   [&](const op::Elementwise&) { arithmetic(); },
                   [&](const op::Reduce&) { arithmetic(); },
                   [&](const op::Matmul&) { arithmetic(); },
                   [&](const op::Interpolate&) { arithmetic(); },
               },
               node->op);
  }

  void undo_view(Expr node, const op::View& view, Expr value) {
    const int rank = static_cast<int>(view.axes.size());
    Piece piece{.axes = std::vector<Runs>(rank)};
    std::vector<int> order(rank);
    for (int i = 0; i < rank; ++i) {
      const op::ViewAxis& axis = view.axes[i];
      const int64_t count = axis.step == 0 ? 1 : node->shape[i];
      if (graph_ && axis.step == 0) {
        const Expr repeated = graph_->slice(value, i, 0, node->shape[i], 0);
        value = graph_->slice(graph_->assert_equal({value, repeated}), i, 0, 1);
      }
      if (graph_ && axis.step < 0) value = graph_->slice(value, i, count - 1, count, -1);
      const int64_t low = std::min(axis.start, axis.start + ((count - 1) * axis.step));
      const int64_t stride = std::abs(axis.step);
      Runs& runs = piece.axes[axis.axis];
      if (stride <= 1) runs.emplace_back(low, low + count);
      if (stride > 1 && count > kMostRuns) return;
      for (int64_t n = 0; stride > 1 && n < count; ++n) {
        runs.emplace_back(low + (n * stride), low + (n * stride) + 1);
      }
      order[axis.axis] = i;
    }
    if (graph_) piece.value = graph_->permute(value, order);
    give(view.input, std::move(piece));
  }

  void undo_concat(const op::Concat& concat, Expr value) {
    int64_t start = 0;
    for (const Expr member : concat.inputs) {
      const int64_t size = member->shape[concat.axis];
      give(member, {.value = graph_ ? graph_->slice(value, concat.axis, start, size) : nullptr});
      start += size;
    }
  }

  void undo_cast(Expr node, const op::Cast& cast, Expr value) {
    const DType old = cast.input->dtype;
    if (!through_arithmetic_ && (old == DType::any_float || !holds_exactly(node->dtype, old)))
      return;
    if (graph_) {
      const Expr there_and_back = graph_->cast(graph_->cast(value, old, true), value->dtype);
      value = graph_->cast(graph_->assert_equal({value, there_and_back}), old, true);
    }
    give(cast.input, {.value = value});
  }

  // A longer strided slice counts as lost, so that a plan's size never follows a tensor's.
  static constexpr int64_t kMostRuns = int64_t{1} << 20;

  Graph* graph_;
  bool through_arithmetic_;
  std::unordered_map<Expr, std::vector<Piece>> pieces_;
  std::priority_queue<std::pair<int32_t, Expr>> pending_;  // Users come before their inputs.
  ReadMap reads_;
};

ReadMap covered_reads(const std::vector<Expr>& results, bool through_arithmetic) {
  BackwardWalk walk(nullptr, through_arithmetic);
  for (const Expr result : results) walk.give(result, {});
  return walk.run();
}

}  // namespace

ReadMap invert(Graph& graph, const std::vector<Expr>& results, const std::vector<Expr>& values) {
  BackwardWalk walk(&graph, false);
  for (size_t i = 0; i < results.size(); ++i) walk.give(results[i], {.value = values[i]});
  return walk.run();
}

ReadMap recoverable_reads(const std::vector<Expr>& results) {
  return covered_reads(results, false);
}

ReadMap wholly_used_reads(const std::vector<Expr>& results) { return covered_reads(results, true); }

}  // namespace regraft
