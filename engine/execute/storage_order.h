#pragma once

#include <span>
#include <unordered_map>

#include "engine/checkpoint/source.h"
#include "engine/plan/expr.h"

namespace regraft {

// Says along which axes an expression is cheap to read. It affects speed, never results.
struct StorageOrder {
  // Roughly how far apart neighbours on each axis are stored, or 0 if it does not matter.
  Shape strides;
  // A reshape has merged the fastest axis into another, so only long runs read it efficiently.
  bool hides_fastest_axis = false;
};

using StorageOrders = std::unordered_map<Expr, StorageOrder>;

// `known` must hold the node's inputs.
StorageOrder storage_order_of(Expr expr, const StorageOrders& known,
                              std::span<const Source* const> sources);

// The axes whose order matters, with the smallest stride first.
std::vector<size_t> axes_by_stride(const StorageOrder& order, const Shape& shape);

}  // namespace regraft
