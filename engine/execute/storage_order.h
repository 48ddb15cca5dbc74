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
  // A reshape or a gather has mixed up the fastest axis, so a box must hold whole rows to be cheap.
  bool needs_whole_rows = false;
};

using StorageOrders = std::unordered_map<Expr, StorageOrder>;

// Adds the expression and all below it to `known`.
const StorageOrder& storage_order_of(Expr expr, StorageOrders& known,
                                     std::span<const Source* const> sources);
// Whether it is a matmul whose operands take longer to read than its result takes to write.
bool is_deep_product(Expr expr);
// Whether a Gather or a Lookup on `axis` jumps about among neighbours in storage.
bool scatters_reads(Expr expr, int axis, const StorageOrder& input);

// The axes whose order matters, with the smallest stride first.
std::vector<size_t> axes_by_stride(const StorageOrder& order, const Shape& shape);

}  // namespace regraft
