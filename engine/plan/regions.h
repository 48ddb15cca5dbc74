#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "engine/plan/graph.h"

namespace regraft {

// Indices of one axis, as ascending ranges [first, second) with gaps between them.
using IndexRanges = std::vector<std::pair<int64_t, int64_t>>;

// Some elements of a tensor: all whose index on every axis is in that axis's runs.
struct Region {
  std::vector<IndexRanges> axes;
  Expr value{};  // The elements, in ascending order. Null when only coverage is asked.
};

// In these, `graph` is null where the pieces' values are.

Region whole_region(const Shape& shape, Expr value);
bool is_whole(const Region& region, const Shape& shape);

// The piece whose entries along `axis` stand at `indices`, in any order. Where an index comes
// twice, the values are held to be equal.
Region region_at(Graph* graph, Region region, int axis, const std::vector<int64_t>& indices);
// The part of a piece in [start, end) along `axis`, counted from `start`. Empty if there is none.
std::optional<Region> clip_region(Graph* graph, const Region& region, int axis, int64_t start,
                                  int64_t end);

// Joins the pieces as far as they fit together. Overlaps are held to be equal.
std::vector<Region> merge_regions(Graph* graph, std::vector<Region> regions, const Shape& shape);

}  // namespace regraft
