#pragma once

#include <span>
#include <unordered_map>

#include "engine/checkpoint/source.h"
#include "engine/plan/expr.h"

namespace regraft {

// The direction in which an expression's values are cheap to fetch. It guides speed, not results.
struct StorageOrder {
  // About how far apart neighbours on each axis are stored. 0: it makes no difference.
  Shape strides;
  // A reshape has buried the cheapest direction inside an axis, where only long runs reach it.
  bool hides_fastest_axis = false;
};

using StorageOrders = std::unordered_map<Expr, StorageOrder>;

// `known` has the node's inputs.
StorageOrder storage_order_of(Expr expr, const StorageOrders& known,
                              std::span<const Source* const> sources);

// The axes that matter, cheapest first.
std::vector<size_t> axes_by_stride(const StorageOrder& order, const Shape& shape);

}  // namespace regraft
