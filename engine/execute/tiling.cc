#include "engine/execute/tiling.h"

#include <algorithm>
#include <numeric>

#include "engine/checkpoint/boxes.h"
#include "engine/core/overloaded.h"
#include "engine/execute/scratch.h"

namespace regraft {
namespace {

constexpr int64_t kTileBytes = int64_t{4} << 20;
constexpr int64_t kMaxTileBytes = int64_t{16} << 20;
constexpr int64_t kBackendPieceElements = int64_t{1} << 19;
constexpr int64_t kDeepProductPieceElements = int64_t{1} << 20;
constexpr int64_t kGpuPieceElements = int64_t{1} << 22;
constexpr int64_t kHiddenAxisPieceElements = int64_t{1} << 21;
// System calls cost little for reads of the first length, and dominate below the second.
constexpr int64_t kGoodRunElements = 1024;
constexpr int64_t kPoorRunElements = 256;

using AxisOrder = std::vector<size_t>;

AxisOrder row_major_order(size_t rank) {
  AxisOrder order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

// The length of a box's contiguous runs, in a tensor stored in this order.
int64_t run_elements(const Shape& size, const Shape& shape, const AxisOrder& order) {
  int64_t count = 1;
  for (const size_t axis : order) {
    count *= size[axis];
    if (size[axis] < shape[axis]) break;
  }
  return count;
}

// Lengthens the axes in turn, each as far as it can go.
void grow_along(Shape& size, const Shape& bounds, const AxisOrder& order, int64_t max_elements) {
  for (const size_t axis : order) {
    const int64_t others = element_count(size) / size[axis];
    size[axis] = std::clamp(max_elements / others, size[axis], bounds[axis]);
  }
}

// Doubles whichever is shorter, the runs that are read or those that are written.
Shape square_tile(const Shape& shape, const AxisOrder& read, int64_t max_elements) {
  const AxisOrder written = row_major_order(shape.size());
  Shape size(shape.size(), 1);
  const auto is_partial = [&](size_t axis) { return size[axis] < shape[axis]; };
  while (size != shape && 2 * element_count(size) <= max_elements) {
    const bool reads = std::ranges::any_of(read, is_partial) &&
                       run_elements(size, shape, read) < run_elements(size, shape, written);
    const size_t axis = *std::ranges::find_if(reads ? read : written, is_partial);
    size[axis] = std::min(shape[axis], 2 * size[axis]);
  }
  return size;
}

// Prefers a band of whole rows, which takes one write, unless that makes the reads too short.
Shape choose_tile(const Shape& shape, int64_t element_bytes, const AxisOrder& read,
                  bool hides_fastest_axis, int64_t least_bytes) {
  const auto reads_runs_of = [&](const Shape& size, int64_t count) {
    return run_elements(size, shape, read) >= std::min(count, run_elements(shape, shape, read));
  };
  Shape band;
  for (int64_t bytes = least_bytes; bytes <= kMaxTileBytes; bytes *= 2) {
    band = band_size(shape, bytes / element_bytes);
    if (!hides_fastest_axis && reads_runs_of(band, kGoodRunElements)) return band;
  }
  if (hides_fastest_axis || reads_runs_of(band, kPoorRunElements)) return band;
  return square_tile(shape, read, kMaxTileBytes / element_bytes);
}

Shape choose_piece(const Shape& tile, const AxisOrder& read, int64_t max_elements,
                   int64_t written_run = 128) {
  const AxisOrder written = row_major_order(tile.size());
  Shape piece = band_size(tile, std::min(written_run, max_elements));  // Whole cache lines.
  grow_along(piece, tile, read, max_elements);
  grow_along(piece, tile, written, max_elements);
  return piece;
}

// How many scratch buffers the evaluator holds for a node while it evaluates an input. None is
// larger than a box of the node or of an input.
int buffers_held(const Node& node) {
  return std::visit(Overloaded{
                        [](const op::Concat&) { return 0; },
                        [](const op::Read&) { return 1; },
                        [](const op::Fill&) { return 1; },
                        [](const op::View&) { return 1; },
                        [](const op::Reshape&) { return 1; },
                        [](const op::Gather&) { return 2; },
                        [](const op::Lookup&) { return 3; },
                        [](const op::TopK&) { return 2; },
                        [](const op::Cast&) { return 2; },
                        [](const op::Repack&) { return 3; },
                        [](const op::AssertEqual&) { return 2; },
                        [](const op::Elementwise& op) {
                          using Kind = op::Elementwise::Kind;
                          return op.kind == Kind::select ? 5 : op.kind == Kind::power ? 3 : 2;
                        },
                        [](const op::Reduce&) { return 3; },
                        [](const op::Interpolate&) { return 3; },
                        [](const op::Matmul&) { return 5; },
                    },
                    node.op);
}

bool goes_to_gpu(Expr node, GpuUse use, const std::unordered_set<Expr>& on_gpu) {
  if (use == GpuUse::none || !is_floating(node->dtype))
    return false;  // CUDA has no integer matmul.
  if (needs_backend(*node) && (use == GpuUse::all || gains_from_gpu(*node))) return true;
  const auto* pointwise = std::get_if<op::Elementwise>(&node->op);
  const bool can_go = pointwise ? torch_name(pointwise->kind) != nullptr : needs_backend(*node);
  return can_go &&
         std::ranges::any_of(inputs(node), [&](Expr input) { return on_gpu.contains(input); });
}

}  // namespace

Tiling::Tiling(Expr value, Sources sources, GpuUse gpu_use, int64_t piece_elements) : root(value) {
  const std::vector<Expr> nodes = reachable({root});
  const StorageOrder& order = storage_order_of(root, orders, sources);
  const AxisOrder read = axes_by_stride(order, root->shape);

  max_elements = order.hides_fastest_axis ? kHiddenAxisPieceElements : piece_elements;
  analyze_nodes(nodes, gpu_use);
  tile_size = choose_tile(root->shape, size_bytes(root->dtype), read, order.hides_fastest_axis,
                          on_gpu.empty() ? kTileBytes : kMaxTileBytes);
  piece_size = choose_piece(tile_size, read, max_elements);
  estimate_memory(nodes);
}

void Tiling::follow_storage() {
  const StorageOrder& order = orders.at(root);
  const auto uses_backend = [](const auto& entry) { return needs_backend(*entry.first); };
  if (order.hides_fastest_axis || order.needs_whole_rows ||
      std::ranges::any_of(orders, uses_backend))
    return;
  const AxisOrder read = axes_by_stride(order, root->shape);
  tile_size = choose_piece(root->shape, read, kTileBytes / size_bytes(root->dtype));
  piece_size = choose_piece(tile_size, read, max_elements, 64);
}

Shape Tiling::piece_of(Expr node) const {
  return choose_piece(node->shape, axes_by_stride(orders.at(node), node->shape), max_elements);
}

void Tiling::analyze_nodes(const std::vector<Expr>& nodes, GpuUse gpu_use) {
  std::unordered_set<Expr> used;
  const auto allow = [&](int64_t elements) { max_elements = std::max(max_elements, elements); };
  for (const Expr node : nodes) {
    if (needs_backend(*node) && !is<op::Elementwise>(node)) allow(kBackendPieceElements);
    if (is_deep_product(node)) allow(kDeepProductPieceElements);
    if (goes_to_gpu(node, gpu_use, on_gpu)) {
      on_gpu.insert(node);
      allow(kGpuPieceElements);
    }
    if (const auto* op = std::get_if<op::Interpolate>(&node->op)) {
      const auto [from, to] = plane_elements(*op, *node);
      allow(std::max(from, to));
    }
    if (const auto* op = std::get_if<op::Repack>(&node->op))
      allow(packing_unit(*op, node->dtype).longer());
    std::vector<Expr> operands = inputs(node);
    // A broadcast evaluates the same input box again for every piece, and so may a look-up.
    const bool repeats = (is<op::View>(node) || is<op::Lookup>(node)) &&
                         element_count(node->shape) > element_count(operands[0]->shape);
    if (is_square(node)) operands.pop_back();
    for (const Expr input : operands) {
      const bool shared = !used.insert(input).second;
      const bool costly = input->depth > 1 || needs_backend(*input);
      if ((shared || repeats) && costly) memoized.insert(input);
    }
  }
}

void Tiling::estimate_memory(const std::vector<Expr>& nodes) {
  std::unordered_map<Expr, int64_t> peak_bytes;
  int64_t backend_bytes = 0;
  const auto box_bytes = [&](Expr node) {
    return std::min(max_elements, element_count(node->shape)) * size_bytes(node->dtype);
  };
  for (const Expr node : nodes) {
    int64_t buffer_bytes = box_bytes(node);
    int64_t below_bytes = 0;
    for (const Expr input : inputs(node)) {
      buffer_bytes = std::max(buffer_bytes, box_bytes(input));
      below_bytes = std::max(below_bytes, peak_bytes.at(input));
    }
    if (const auto* op = std::get_if<op::Repack>(&node->op)) {
      // Each row is padded to whole units.
      const int64_t padding = element_count(node->shape) /
                              std::max<int64_t>(node->shape.back(), 1) *
                              packing_unit(*op, node->dtype).longer();
      buffer_bytes += std::min(max_elements, padding) *
                      std::max(size_bytes(node->dtype), size_bytes(op->input->dtype));
    }
    if (is<op::TopK>(node)) below_bytes += kHistogramBytes;
    // A trip to the GPU has a buffer for its result, and one for an operand that repeats.
    const int buffers = buffers_held(*node) + static_cast<int>(memoized.contains(node)) +
                        (on_gpu.contains(node) ? 2 : 0);
    peak_bytes[node] = below_bytes + (buffers * (buffer_bytes + Scratch::kPaddingBytes));
    if (memoized.contains(node)) cache_bytes = std::max(cache_bytes, 4 * box_bytes(node));
    if (needs_backend(*node)) backend_bytes = std::max(backend_bytes, 4 * buffer_bytes);
    if (is<op::Gather>(node) || is<op::Lookup>(node))
      heap_bytes += 16 * std::min(kMaxSortedIndices, element_count(node->shape));
  }
  tile_bytes = element_count(tile_size) * size_bytes(root->dtype);
  scratch_bytes = peak_bytes.at(root);
  heap_bytes += backend_bytes;
}

bool is_square(Expr expr) {
  const auto* op = std::get_if<op::Elementwise>(&expr->op);
  return op != nullptr && op->kind == op::Elementwise::Kind::multiply &&
         op->inputs[0] == op->inputs[1];
}

std::pair<int64_t, int64_t> plane_elements(const op::Interpolate& op, const Node& node) {
  const auto count = [&](const Shape& shape) {
    return element_count(Shape(shape.end() - op.axes, shape.end()));
  };
  return {count(op.input->shape), count(node.shape)};
}

}  // namespace regraft
