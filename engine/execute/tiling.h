#pragma once

#include <deque>
#include <span>
#include <unordered_set>

#include "engine/checkpoint/source.h"
#include "engine/plan/expr.h"

namespace regraft {

// How one output tensor is split up. A tile is one task for a worker, and is written at once. It is
// computed in pieces that fit the CPU's cache. The tiling does not depend on the thread count or
// the memory cap, so neither does the rounding of any sum.
struct Tiling {
  // The tensor must not be empty.
  Tiling(Expr value, std::span<const Source* const> sources,
         int64_t piece_elements = int64_t{1} << 17);
  Tiling(const Tiling&) = delete;
  Tiling& operator=(const Tiling&) = delete;

  Expr root{};  // The same bytes as the value, perhaps in another shape.
  Shape tile_size;
  Shape piece_size;
  int64_t max_elements = 0;           // The limit for any box of any node.
  std::unordered_set<Expr> memoized;  // Nodes that would be computed many times over.

  // The memory that one worker needs.
  int64_t tile_bytes = 0;
  int64_t scratch_bytes = 0;
  int64_t cache_bytes = 0;
  int64_t backend_bytes = 0;  // What LibTorch allocates for a job.

  bool computes = false;  // False if bytes are only moved.
  bool needs_backend = false;
  bool gains_from_gpu = false;

 private:
  Expr without_reshapes(Expr value);
  void analyze_nodes(const std::vector<Expr>& nodes);
  void estimate_memory(const std::vector<Expr>& nodes);

  std::deque<Node> rewritten_;
};

// The elements of one plane of an interpolation's input and of its output.
std::pair<int64_t, int64_t> plane_elements(const op::Interpolate& op, const Node& node);

}  // namespace regraft
