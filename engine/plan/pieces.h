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
  std::vector<Runs> axes;  // Empty for the whole tensor.
  Expr value{};            // The elements, in ascending order. Null when only coverage is asked.
};

// The piece that `value` is of a tensor, when its entries along `axis` are that tensor's `indices`.
// Where an index comes twice, the values are held to be equal. `graph` is null with `value`.
Piece piece_at(Graph* graph, Piece piece, int axis, const std::vector<int64_t>& indices);

// The whole tensor, if the pieces make it up. Overlaps are held to be equal.
std::optional<Piece> assemble(Graph* graph, std::vector<Piece> pieces, const Shape& shape);

}  // namespace regraft
