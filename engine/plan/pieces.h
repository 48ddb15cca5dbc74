#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "engine/plan/graph.h"

namespace regraft {

// Indices of one axis, as ascending ranges [first, second) with gaps between them.
using Runs = std::vector<std::pair<int64_t, int64_t>>;

// Some elements of a tensor: all whose index on every axis is in that axis's runs.
struct Piece {
  std::vector<Runs> axes;
  Expr value{};  // The elements, in ascending order. Null when only coverage is asked.
};

// In these, `graph` is null where the pieces' values are.

Piece whole_piece(const Shape& shape, Expr value);
bool is_whole(const Piece& piece, const Shape& shape);

// The piece whose entries along `axis` stand at `indices`, in any order. Where an index comes
// twice, the values are held to be equal.
Piece piece_at(Graph* graph, Piece piece, int axis, const std::vector<int64_t>& indices);
// The part of a piece in [start, end) along `axis`, counted from `start`. Empty if there is none.
std::optional<Piece> clip_piece(Graph* graph, const Piece& piece, int axis, int64_t start,
                                int64_t end);

// Joins the pieces as far as they fit together. Overlaps are held to be equal.
std::vector<Piece> merge_pieces(Graph* graph, std::vector<Piece> pieces, const Shape& shape);

}  // namespace regraft
