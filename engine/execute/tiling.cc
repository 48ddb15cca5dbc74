#include "engine/execute/tiling.h"

#include <algorithm>
#include <numeric>

#include "engine/checkpoint/boxes.h"
#include "engine/core/overloaded.h"
#include "engine/execute/device.h"
#include "engine/execute/scratch.h"
#include "engine/execute/storage_order.h"

namespace regraft {
namespace {

constexpr int64_t kTileBytes = int64_t{4} << 20;
constexpr int64_t kMaxTileBytes = int64_t{16} << 20;
constexpr int64_t kBackendPieceElements = int64_t{1} << 19;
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
                  bool hides_fastest_axis) {
  const auto reads_runs_of = [&](const Shape& size, int64_t count) {
    return run_elements(size, shape, read) >= std::min(count, run_elements(shape, shape, read));
  };
  Shape band;
  for (int64_t bytes = kTileBytes; bytes <= kMaxTileBytes; bytes *= 2) {
    band = band_size(shape, bytes / element_bytes);
    if (!hides_fastest_axis && reads_runs_of(band, kGoodRunElements)) return band;
  }
  if (hides_fastest_axis || reads_runs_of(band, kPoorRunElements)) return band;
  return square_tile(shape, read, kMaxTileBytes / element_bytes);
}

Shape choose_piece(const Shape& tile, const AxisOrder& read, int64_t max_elements) {
  const AxisOrder written = row_major_order(tile.size());
  Shape piece = band_size(tile, std::min<int64_t>(128, max_elements));  // Whole cache lines.
  grow_along(piece, tile, read, max_elements);
  grow_along(piece, tile, written, max_elements);
  return piece;
}

// How many scratch buffers the evaluator holds for a node while it evaluates an input. None is
// larger than a box of the node or of an input.
int buffers_held(const Node& node) {
  return std::visit(
      Overloaded{
          [](const op::Concat&) { return 0; },
          [](const op::Read&) { return 1; },
          [](const op::Fill&) { return 1; },
          [](const op::View&) { return 1; },
          [](const op::Reshape&) { return 1; },
          [](const op::Gather&) { return 1; },
          [](const op::Cast&) { return 2; },
          [](const op::AssertEqual&) { return 2; },
          [](const op::Elementwise& op) { return 2 + (op.kind == op::Elementwise::Kind::power); },
          [](const op::Reduce&) { return 3; },
          [](const op::Interpolate&) { return 3; },
          [](const op::Matmul&) { return 5; },
      },
      node.op);
}

}  // namespace

Tiling::Tiling(Expr value, std::span<const Source* const> sources, int64_t piece_elements) {
  root = without_reshapes(value);
  const std::vector<Expr> nodes = reachable({root});
  StorageOrders orders;
  for (const Expr node : nodes) orders.emplace(node, storage_order_of(node, orders, sources));
  const StorageOrder& order = orders.at(root);
  const AxisOrder read = axes_by_stride(order, root->shape);

  max_elements = order.hides_fastest_axis ? kHiddenAxisPieceElements : piece_elements;
  analyze_nodes(nodes);
  tile_size = choose_tile(root->shape, size_bytes(root->dtype), read, order.hides_fastest_axis);
  piece_size = choose_piece(tile_size, read, max_elements);
  estimate_memory(nodes);
}

// A final reshape changes no bytes, and would hide the source's storage order from the tiling.
Expr Tiling::without_reshapes(Expr value) {
  if (const auto* reshape = std::get_if<op::Reshape>(&value->op)) {
    return without_reshapes(reshape->input);
  }
  const auto* cast = std::get_if<op::Cast>(&value->op);
  const Expr input = cast == nullptr ? nullptr : without_reshapes(cast->input);
  if (cast == nullptr || input == cast->input) return value;
  return &rewritten_.emplace_back(
      Node{op::Cast{input, cast->saturate}, input->shape, value->dtype, value->id, value->depth});
}

void Tiling::analyze_nodes(const std::vector<Expr>& nodes) {
  std::unordered_set<Expr> used;
  for (const Expr node : nodes) {
    const bool backend = regraft::needs_backend(*node);
    const bool pointwise = is<op::Elementwise>(node);
    needs_backend = needs_backend || backend;
    gains_from_gpu = gains_from_gpu || regraft::gains_from_gpu(*node);
    computes = computes || backend || pointwise || is<op::Cast>(node);
    if (backend && !pointwise) max_elements = std::max(max_elements, kBackendPieceElements);
    if (const auto* op = std::get_if<op::Interpolate>(&node->op)) {
      const auto [from, to] = plane_elements(*op, *node);
      max_elements = std::max({max_elements, from, to});
    }
    // A broadcast evaluates the same input box again for every piece.
    const auto* view = std::get_if<op::View>(&node->op);
    const bool repeats =
        view != nullptr && element_count(node->shape) > element_count(view->input->shape);
    for (const Expr input : inputs(node)) {
      const bool shared = !used.insert(input).second;
      const bool costly = input->depth > 1 || regraft::needs_backend(*input);
      if ((shared || repeats) && costly) memoized.insert(input);
    }
  }
}

void Tiling::estimate_memory(const std::vector<Expr>& nodes) {
  std::unordered_map<Expr, int64_t> peak_bytes;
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
    const int buffers = buffers_held(*node) + static_cast<int>(memoized.contains(node));
    peak_bytes[node] = below_bytes + (buffers * (buffer_bytes + Scratch::kPaddingBytes));
    if (memoized.contains(node)) cache_bytes = std::max(cache_bytes, 4 * box_bytes(node));
    if (regraft::needs_backend(*node)) backend_bytes = std::max(backend_bytes, 4 * buffer_bytes);
  }
  tile_bytes = element_count(tile_size) * size_bytes(root->dtype);
  scratch_bytes = peak_bytes.at(root);
}

std::pair<int64_t, int64_t> plane_elements(const op::Interpolate& op, const Node& node) {
  const auto count = [&](const Shape& shape) {
    return element_count(Shape(shape.end() - op.axes, shape.end()));
  };
  return {count(op.input->shape), count(node.shape)};
}

}  // namespace regraft
