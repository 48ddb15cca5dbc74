#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "engine/plan/graph.h"

namespace regraft {

// Indices of one axis, as ascending ranges [first, second) with gaps between them.
using IndexRanges = std::vector<std::pair<int64_t, int64_t>>;

// The elements of a tensor whose index on every axis is in that axis's ranges.
struct Region {
  std::vector<IndexRanges> axes;
  Expr value{};  // The elements, in ascending order. Null if only coverage is wanted.
};

// In these functions, `graph` is null if the regions have no values.

Region whole_region(const Shape& shape, Expr value);
bool is_whole(const Region& region, const Shape& shape);

// Moves the region's entries along `axis` to `indices`, which may be in any order. The values of a
// repeated index are asserted to be equal.
Region region_at(Graph* graph, Region region, int axis, const std::vector<int64_t>& indices);
// The part of a region in [start, end) along `axis`, counted from `start`. Empty if there is none.
std::optional<Region> clip_region(Graph* graph, const Region& region, int axis, int64_t start,
                                  int64_t end);

// Joins the regions as far as they fit together. Overlaps are asserted to be equal.
std::vector<Region> merge_regions(Graph* graph, std::vector<Region> regions, const Shape& shape);

}  // namespace regraft
