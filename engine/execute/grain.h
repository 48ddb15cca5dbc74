#pragma once

#include <span>
#include <unordered_map>

#include "engine/checkpoint/source.h"
#include "engine/plan/expr.h"

namespace regraft {

// The direction in which an expression's values are cheap to fetch. It guides speed, not results.
struct Grain {
  // About how far apart neighbours on each axis are stored. 0: it makes no difference.
  Shape strides;
  // A reshape has buried the cheapest direction inside an axis, where only long runs reach it.
  bool is_inside_axis = false;
};

using Grains = std::unordered_map<Expr, Grain>;

// `known` has the node's inputs.
Grain grain_of(Expr expr, const Grains& known, std::span<const Source* const> sources);

// The axes that matter, cheapest first.
std::vector<size_t> axes_along(const Grain& grain, const Shape& shape);

}  // namespace regraft
