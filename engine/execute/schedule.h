#pragma once

#include <unordered_map>
#include <vector>

#include "engine/execute/execute.h"
#include "engine/execute/storage_order.h"

namespace regraft {

// One value, to be computed tile by tile.
struct Pass {
  Expr value{};  // Not empty. It has the wanted elements in their order, perhaps in another shape.
  bool is_shared = false;
  int32_t index = 0;  // Among the shared values, or else among the parts.
};

// A value that is worked out in a pass of its own. Later passes have a Read in its place, whose
// source is marked as intermediate, and whose tensor is the value's index.
struct SharedValue {
  Expr value{};
  int64_t readers = 0;  // The number of passes that read it.
};

// The passes of a run, each after those that it reads. A value is shared if all tiles need the
// whole of it, or if reading it tile by tile would cost far more than storing it. That depends on
// shapes and storage alone, and never on the threads or the memory cap.
class Schedule {
 public:
  Schedule(const Plan& plan, Sources sources, std::span<const Part> parts);

  std::vector<Pass> passes;
  std::vector<SharedValue> shared;
  bool computes = false;  // False if bytes are only moved.
  bool needs_backend = false;
  bool gains_from_gpu = false;

 private:
  Expr with_shared_values(Expr value);
  Expr with_cheap_inputs(Expr node);
  Expr with_cheap_input(Expr node, const op::View& view);
  Expr share(Expr value);
  void add_pass(Expr value, bool is_shared, size_t index);
  Expr without_reshapes(Expr value);
  const StorageOrder& order_of(Expr expr) { return storage_order_of(expr, orders_, sources_); }

  Graph graph_;
  Sources sources_;
  StorageOrders orders_;
  std::unordered_map<Expr, Expr> reads_;  // Of each shared value.
  // For each value, what the thin slices of it have cost so far, as bytes read.
  std::unordered_map<Expr, int64_t> sliced_bytes_;
};

// The indices of the shared values that a pass reads.
std::vector<int32_t> shared_inputs(const Pass& pass);

}  // namespace regraft
