#pragma once

#include <deque>
#include <span>
#include <unordered_set>

#include "engine/checkpoint/source.h"
#include "engine/plan/expr.h"

namespace regraft {

// How one output tensor is cut up. A tile is a worker's task, and is written at once; it is
// computed in pieces that fit the CPU's cache. Nothing here depends on threads or on the memory
// cap, and so neither do the bits of any sum.
struct Tiling {
  // The tensor has elements.
  Tiling(Expr value, std::span<const Source* const> sources,
         int64_t piece_elements = int64_t{1} << 17);
  Tiling(const Tiling&) = delete;
  Tiling& operator=(const Tiling&) = delete;

  Expr root{};  // The same bytes as the value, perhaps in another shape.
  Shape tile_size;
  Shape piece_size;
  int64_t max_elements = 0;           // In any box that is pulled from any node.
  std::unordered_set<Expr> memoized;  // Nodes that would be computed many times over.

  // What a worker needs.
  int64_t tile_bytes = 0;
  int64_t scratch_bytes = 0;
  int64_t cache_bytes = 0;
  int64_t backend_bytes = 0;  // What LibTorch allocates for a job.

  bool computes = false;  // Else bytes only move.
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
