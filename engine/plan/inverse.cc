#include "engine/plan/inverse.h"

#include <algorithm>
#include <queue>

#include "engine/core/overloaded.h"
#include "engine/plan/pieces.h"

namespace regraft {
namespace {

// Walks from results to reads. A node joins the pieces that it is given, and hands them on.
class BackwardWalk {
 public:
  // With no graph, it only finds out which reads are covered.
  BackwardWalk(Graph* graph, bool through_arithmetic)
      : graph_(graph), through_arithmetic_(through_arithmetic) {}

  void give_whole(Expr node, Expr value) {
    // Most tensors only move as a whole, and with no values to compare that needs no pieces.
    while (!graph_ && whole_input(node)) node = whole_input(node);
    if (!graph_ && is<op::Read>(node)) {
      reads_[node] = nullptr;
    } else {
      give(node, whole_piece(node->shape, value));
    }
  }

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
      for (Piece& piece : merge_pieces(graph_, std::move(known.mapped()), node->shape)) {
        undo(node, std::move(piece));
      }
    }
    return std::move(reads_);
  }

 private:
  // The input, if all of the node gives all of it.
  Expr whole_input(Expr node) const {
    if (const auto* reshape = std::get_if<op::Reshape>(&node->op)) return reshape->input;
    if (const auto* cast = std::get_if<op::Cast>(&node->op)) {
      return passes_cast(node, *cast) ? cast->input : nullptr;
    }
    const auto* view = std::get_if<op::View>(&node->op);
    const auto keeps_axis = [&](const op::ViewAxis& axis, int64_t size) {
      return axis.step != 0 && size == view->input->shape[axis.axis];
    };
    return view && std::ranges::equal(view->axes, node->shape, keeps_axis) ? view->input : nullptr;
  }

  bool passes_cast(Expr node, const op::Cast& cast) const {
    const DType old = cast.input->dtype;
    return through_arithmetic_ || (old != DType::any_float && holds_exactly(node->dtype, old));
  }

  void undo(Expr node, Piece piece) {
    const bool is_all = is_whole(piece, node->shape);
    const auto give_to_all = [&] {
      for (const Expr input : inputs(node)) give(input, piece);
    };
    const auto mixing = [&] {
      if (!through_arithmetic_ || !is_all) return;
      for (const Expr input : inputs(node)) give(input, whole_piece(input->shape, nullptr));
    };
    std::visit(
        Overloaded{
            [&](const op::Read&) {
              if (is_all) reads_[node] = piece.value;
            },
            [&](const op::Fill&) {},
            [&](const op::View& op) { undo_view(op, std::move(piece)); },
            [&](const op::Reshape& op) {
              const Shape& shape = op.input->shape;
              if (is_all)
                give(op.input,
                     whole_piece(shape, graph_ ? graph_->reshape(piece.value, shape) : nullptr));
            },
            [&](const op::Gather& op) { undo_gather(op, std::move(piece)); },
            [&](const op::Concat& op) { undo_concat(op, piece); },
            [&](const op::Cast& op) { undo_cast(node, op, std::move(piece)); },
            [&](const op::AssertEqual&) { give_to_all(); },
            [&](const op::Elementwise&) {
              if (through_arithmetic_) give_to_all();
            },
            [&](const op::Reduce&) { mixing(); },
            [&](const op::Matmul&) { mixing(); },
            [&](const op::Interpolate&) { mixing(); },
        },
        node->op);
  }

  // An assertion checks only what is taken from it, so fold the repeats in half until one is left.
  Expr one_of_repeats(Expr value, int axis) const {
    for (int64_t count = value->shape[axis]; count > 1; count = value->shape[axis]) {
      const int64_t half = (count + 1) / 2;
      value = graph_->assert_equal(
          {graph_->slice(value, axis, 0, half), graph_->slice(value, axis, count - half, half)});
    }
    return value;
  }

  void undo_view(const op::View& view, Piece piece) {
    const int rank = static_cast<int>(view.axes.size());
    Piece below{std::vector<Runs>(rank), piece.value};
    std::vector<int> order(rank);
    for (int i = 0; i < rank; ++i) {
      const auto [axis, start, step] = view.axes[i];
      Runs& runs = below.axes[axis];
      for (const auto& [first, end] : piece.axes[i]) {
        const int64_t low = start + ((step < 0 ? end - 1 : first) * step);
        if (std::abs(step) <= 1) runs.emplace_back(low, low + (step == 0 ? 1 : end - first));
        if (std::abs(step) > 1 && end - first > kMostRuns) return;
        for (int64_t n = first; std::abs(step) > 1 && n < end; ++n) {
          runs.emplace_back(start + (n * step), start + (n * step) + 1);
        }
      }
      std::ranges::sort(runs);
      if (step == 0) runs.resize(1);
      order[axis] = i;
      if (!graph_) continue;
      const int64_t count = below.value->shape[i];
      if (step == 0) below.value = one_of_repeats(below.value, i);
      if (step < 0) below.value = graph_->slice(below.value, i, count - 1, count, -1);
    }
    if (graph_) below.value = graph_->permute(below.value, order);
    give(view.input, std::move(below));
  }

  void undo_gather(const op::Gather& gather, Piece piece) {
    std::vector<int64_t> indices;
    for (const auto& [first, end] : piece.axes[gather.axis]) {
      indices.insert(indices.end(), gather.indices.begin() + first, gather.indices.begin() + end);
    }
    give(gather.input, piece_at(graph_, std::move(piece), gather.axis, indices));
  }

  void undo_concat(const op::Concat& concat, const Piece& piece) {
    int64_t start = 0;
    for (const Expr member : concat.inputs) {
      const int64_t end = start + member->shape[concat.axis];
      if (auto part = clip_piece(graph_, piece, concat.axis, start, end))
        give(member, std::move(*part));
      start = end;
    }
  }

  void undo_cast(Expr node, const op::Cast& cast, Piece piece) {
    if (!passes_cast(node, cast)) return;
    if (graph_) {
      const DType old = cast.input->dtype;
      const Expr there_and_back =
          graph_->cast(graph_->cast(piece.value, old, true), piece.value->dtype);
      piece.value = graph_->cast(graph_->assert_equal({piece.value, there_and_back}), old, true);
    }
    give(cast.input, std::move(piece));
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
  for (const Expr result : results) walk.give_whole(result, nullptr);
  return walk.run();
}

}  // namespace

ReadMap invert(Graph& graph, const std::vector<Expr>& results, const std::vector<Expr>& values) {
  BackwardWalk walk(&graph, false);
  for (size_t i = 0; i < results.size(); ++i) walk.give_whole(results[i], values[i]);
  return walk.run();
}

ReadMap recoverable_reads(const std::vector<Expr>& results) {
  return covered_reads(results, false);
}

ReadMap wholly_used_reads(const std::vector<Expr>& results) { return covered_reads(results, true); }

}  // namespace regraft
