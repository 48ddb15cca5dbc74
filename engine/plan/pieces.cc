#include "engine/plan/pieces.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace regraft {
namespace {

void add_run(Runs& runs, int64_t start, int64_t end) {
  if (!runs.empty() && runs.back().second >= start) {
    runs.back().second = std::max(runs.back().second, end);
  } else {
    runs.emplace_back(start, end);
  }
}

// The pieces agree on every other axis.
Piece join_pieces(Graph* graph, std::vector<Piece> pieces, int axis) {
  if (pieces.size() == 1) return std::move(pieces.front());
  std::ranges::stable_sort(pieces, {},
                           [&](const Piece& piece) { return piece.axes[axis].front(); });
  Runs runs;
  std::vector<Expr> values;
  for (const Piece& piece : pieces) {
    runs.insert(runs.end(), piece.axes[axis].begin(), piece.axes[axis].end());
    values.push_back(piece.value);
  }
  Piece joined{pieces.front().axes, graph ? graph->concat(values, axis) : nullptr};
  const auto overlap = [](const auto& a, const auto& b) { return a.second > b.first; };
  if (graph && std::ranges::adjacent_find(runs, overlap) != runs.end()) {
    std::vector<int64_t> indices;
    for (const auto& [start, end] : runs) {
      for (int64_t index = start; index < end; ++index) indices.push_back(index);
    }
    return piece_at(graph, std::move(joined), axis, indices);
  }
  std::ranges::sort(runs);
  joined.axes[axis].clear();
  for (const auto& [start, end] : runs) add_run(joined.axes[axis], start, end);
  return joined;
}

bool covers(const Piece& piece, const Shape& shape) {
  for (size_t axis = 0; axis < piece.axes.size(); ++axis) {
    if (piece.axes[axis].front() != std::pair<int64_t, int64_t>(0, shape[axis])) return false;
  }
  return true;
}

std::optional<Piece> whole_among(Graph* graph, const std::vector<Piece>& pieces,
                                 const Shape& shape) {
  std::vector<Expr> wholes;
  for (const Piece& piece : pieces) {
    if (covers(piece, shape)) wholes.push_back(piece.value);
  }
  if (wholes.empty()) return std::nullopt;
  return Piece{.value = graph ? graph->assert_equal(wholes) : nullptr};
}

}  // namespace

Piece piece_at(Graph* graph, Piece piece, int axis, const std::vector<int64_t>& indices) {
  std::vector<int64_t> by_index(indices.size());
  std::iota(by_index.begin(), by_index.end(), 0);
  std::ranges::stable_sort(by_index, {}, [&](int64_t position) { return indices[position]; });
  std::vector<int64_t> firsts;
  std::vector<int64_t> first_alike(indices.size());
  piece.axes[axis].clear();
  for (const int64_t position : by_index) {
    if (firsts.empty() || indices[firsts.back()] != indices[position]) firsts.push_back(position);
    first_alike[position] = firsts.back();
    add_run(piece.axes[axis], indices[position], indices[position] + 1);
  }
  if (graph) {
    const Expr repeated = graph->gather(piece.value, axis, std::move(first_alike));
    piece.value =
        graph->gather(graph->assert_equal({piece.value, repeated}), axis, std::move(firsts));
  }
  return piece;
}

std::optional<Piece> assemble(Graph* graph, std::vector<Piece> pieces, const Shape& shape) {
  // Values of two dtypes cannot be parts of one tensor.
  if (graph && std::ranges::any_of(pieces, [&](const Piece& piece) {
        return piece.value->dtype != pieces.front().value->dtype;
      })) {
    return std::nullopt;
  }
  const int rank = static_cast<int>(shape.size());
  for (int axis = 0, fruitless = 0;; axis = (axis + 1) % rank) {
    if (std::optional<Piece> whole = whole_among(graph, pieces, shape)) return whole;
    if (pieces.size() < 2 || fruitless == rank) return std::nullopt;
    std::map<std::vector<Runs>, std::vector<Piece>> rows;
    for (Piece& piece : pieces) {
      std::vector<Runs> others = piece.axes;
      others[axis].clear();
      rows[std::move(others)].push_back(std::move(piece));
    }
    fruitless = rows.size() == pieces.size() ? fruitless + 1 : 0;
    pieces.clear();
    for (auto& [others, row] : rows) pieces.push_back(join_pieces(graph, std::move(row), axis));
  }
}

}  // namespace regraft
