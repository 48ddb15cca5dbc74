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

}  // namespace

Piece whole_piece(const Shape& shape, Expr value) {
  Piece piece{.value = value};
  piece.axes.reserve(shape.size());
  for (const int64_t size : shape) piece.axes.push_back({{0, size}});
  return piece;
}

bool is_whole(const Piece& piece, const Shape& shape) {
  return std::ranges::equal(piece.axes, shape, [](const Runs& runs, int64_t size) {
    return runs.front().first == 0 && runs.front().second == size;
  });
}

Piece piece_at(Graph* graph, Piece piece, int axis, const std::vector<int64_t>& indices) {
  std::vector<int64_t> positions(indices.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, {}, [&](int64_t position) { return indices[position]; });
  std::vector<int64_t> counts;  // Of each distinct index.
  piece.axes[axis].clear();
  for (size_t i = 0; i < positions.size(); ++i) {
    const int64_t index = indices[positions[i]];
    if (i == 0 || indices[positions[i - 1]] != index) counts.push_back(0);
    ++counts.back();
    add_run(piece.axes[axis], index, index + 1);
  }
  if (!graph) return piece;
  piece.value = graph->gather(piece.value, axis, std::move(positions));
  // An assertion checks only what is taken from it, so fold the repeats in half until one is left.
  while (piece.value->shape[axis] > std::ssize(counts)) {
    std::vector<int64_t> front;
    std::vector<int64_t> back;
    int64_t start = 0;
    for (int64_t& count : counts) {
      const int64_t half = (count + 1) / 2;
      for (int64_t i = 0; i < half; ++i) {
        front.push_back(start + i);
        back.push_back(start + count - half + i);
      }
      start += std::exchange(count, half);
    }
    piece.value = graph->assert_equal({graph->gather(piece.value, axis, std::move(front)),
                                       graph->gather(piece.value, axis, std::move(back))});
  }
  return piece;
}

std::optional<Piece> clip_piece(Graph* graph, const Piece& piece, int axis, int64_t start,
                                int64_t end) {
  Runs inside;
  int64_t before = 0;
  int64_t count = 0;
  for (const auto& [first, last] : piece.axes[axis]) {
    before += std::clamp(start, first, last) - first;
    if (last <= start || first >= end) continue;
    inside.emplace_back(std::max(first, start) - start, std::min(last, end) - start);
    count += inside.back().second - inside.back().first;
  }
  if (inside.empty()) return std::nullopt;
  Piece part{piece.axes, graph ? graph->slice(piece.value, axis, before, count) : nullptr};
  part.axes[axis] = std::move(inside);
  return part;
}

std::vector<Piece> merge_pieces(Graph* graph, std::vector<Piece> pieces, const Shape& shape) {
  const auto has_other_dtype = [&](const Piece& piece) {
    return piece.value->dtype != pieces[0].value->dtype;
  };
  if (graph && std::ranges::any_of(pieces, has_other_dtype)) return {};
  const int rank = static_cast<int>(shape.size());
  for (int axis = 0, fruitless = 0; pieces.size() > 1; axis = (axis + 1) % rank) {
    std::vector<Expr> wholes;
    for (const Piece& piece : pieces) {
      if (is_whole(piece, shape)) wholes.push_back(piece.value);
    }
    if (!wholes.empty()) return {whole_piece(shape, graph ? graph->assert_equal(wholes) : nullptr)};
    if (fruitless == rank) break;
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
  return pieces;
}

}  // namespace regraft
