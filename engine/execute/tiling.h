#pragma once

#include <span>
#include <unordered_set>

#include "engine/execute/device.h"
#include "engine/execute/storage_order.h"

namespace regraft {

inline constexpr int64_t kPieceElements = int64_t{1} << 17;
// TopK counts the values of 16 bits of its keys at a time.
inline constexpr int64_t kHistogramBytes = int64_t{8} << 16;

// How one value is split up. A tile is one task for a worker, and is written at once. It is
// computed in pieces that fit the CPU's cache, or suit a GPU. The tiling does not depend on the
// thread count or the memory cap, so neither does the rounding of any sum.
struct Tiling {
  // The value must not be empty.
  Tiling(Expr value, Sources sources, GpuUse gpu_use = GpuUse::none,
         int64_t piece_elements = kPieceElements);

  // For a value that goes straight to memory, where short runs cost little: makes the reads as long
  // as they can be, unless other tiles could change a bit. It needs no more memory then.
  void follow_storage();

  // The size of the pieces in which all of a node is cheapest to read.
  Shape piece_of(Expr node) const;

  Expr root{};
  Shape tile_size;
  Shape piece_size;
  int64_t max_elements = 0;  // The limit for any box of any node.
  StorageOrders orders;
  std::unordered_set<Expr> memoized;  // Nodes that would be computed many times over.
  // The backend's work that goes to the GPU, and the arithmetic on its results.
  std::unordered_set<Expr> on_gpu;

  // The memory that one worker needs.
  int64_t tile_bytes = 0;
  int64_t scratch_bytes = 0;
  int64_t cache_bytes = 0;
  int64_t heap_bytes = 0;  // What LibTorch allocates for a job, and a gather for its indices.

 private:
  void analyze_nodes(const std::vector<Expr>& nodes, GpuUse gpu_use);
  void estimate_memory(const std::vector<Expr>& nodes);
};

// A gather sorts this many of its indices at a time.
inline constexpr int64_t kMaxSortedIndices = int64_t{1} << 15;

// Whether it multiplies a value by itself, which is then evaluated once.
bool is_square(Expr expr);
// The elements of one plane of an interpolation's input and of its output.
std::pair<int64_t, int64_t> plane_elements(const op::Interpolate& op, const Node& node);

}  // namespace regraft
