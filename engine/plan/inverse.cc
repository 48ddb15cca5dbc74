#include "engine/plan/inverse.h"

#include <algorithm>
#include <queue>

#include "engine/core/overloaded.h"
#include "engine/plan/regions.h"

namespace regraft {
namespace {

// Walks from results back to reads. Each node merges its regions and passes them to its inputs.
class BackwardWalk {
 public:
  // With no graph, it only finds out which reads are covered.
  BackwardWalk(Graph* graph, bool through_arithmetic)
      : graph_(graph), through_arithmetic_(through_arithmetic) {}

  void propagate_whole(Expr node, Expr value) {
    // Most tensors move as a whole. If only coverage is wanted, they need no regions.
    while (!graph_ && whole_input(node)) node = whole_input(node);
    if (!graph_ && is<op::Read>(node)) {
      reads_[node] = nullptr;
    } else {
      propagate(node, whole_region(node->shape, value));
    }
  }

  void propagate(Expr node, Region region) {
    std::vector<Region>& regions = regions_[node];
    if (regions.empty()) pending_.emplace(node->id, node);
    regions.push_back(std::move(region));
  }

  ReadMap run() {
    while (!pending_.empty()) {
      const Expr node = pending_.top().second;
      pending_.pop();
      auto known = regions_.extract(node);
      if (element_count(node->shape) == 0) continue;
      for (Region& region : merge_regions(graph_, std::move(known.mapped()), node->shape)) {
        undo(node, std::move(region));
      }
    }
    return std::move(reads_);
  }

 private:
  // Returns the node's input if the whole node determines all of it, and otherwise null.
  Expr whole_input(Expr node) const {
    if (const auto* reshape = std::get_if<op::Reshape>(&node->op)) return reshape->input;
    if (const auto* cast = std::get_if<op::Cast>(&node->op)) {
      return can_undo_cast(node, *cast) ? cast->input : nullptr;
    }
    const auto* view = std::get_if<op::View>(&node->op);
    const auto keeps_axis = [&](const op::ViewAxis& axis, int64_t size) {
      return axis.step != 0 && size == view->input->shape[axis.axis];
    };
    return view && std::ranges::equal(view->axes, node->shape, keeps_axis) ? view->input : nullptr;
  }

  bool can_undo_cast(Expr node, const op::Cast& cast) const {
    const DType old = cast.input->dtype;
    return through_arithmetic_ || (old != DType::any_float && holds_exactly(node->dtype, old));
  }

  void undo(Expr node, Region region) {
    const bool is_all = is_whole(region, node->shape);
    const auto propagate_to_inputs = [&] {
      for (const Expr input : inputs(node)) propagate(input, region);
    };
    const auto propagate_if_whole = [&] {
      if (!through_arithmetic_ || !is_all) return;
      for (const Expr input : inputs(node)) propagate(input, whole_region(input->shape, nullptr));
    };
    std::visit(Overloaded{
                   [&](const op::Read&) {
                     if (is_all) reads_[node] = region.value;
                   },
                   [&](const op::Fill&) {},
                   [&](const op::View& op) { undo_view(op, std::move(region)); },
                   [&](const op::Reshape& op) {
                     const Shape& shape = op.input->shape;
                     if (is_all)
                       propagate(op.input,
                                 whole_region(shape, graph_ ? graph_->reshape(region.value, shape)
                                                            : nullptr));
                   },
                   [&](const op::Gather& op) { undo_gather(op, std::move(region)); },
                   [&](const op::Lookup& op) {
                     // Fewer indices than places certainly leave some out.
                     const bool may_take_all = node->shape[op.axis] >= op.input->shape[op.axis];
                     if (may_take_all) propagate_if_whole();
                   },
                   [&](const op::Concat& op) { undo_concat(op, region); },
                   [&](const op::Cast& op) { undo_cast(node, op, std::move(region)); },
                   [&](const op::Repack& op) {
                     if (through_arithmetic_) return propagate_if_whole();
                     if (is_all) undo_repack(node, op, region.value);
                   },
                   [&](const op::AssertEqual&) { propagate_to_inputs(); },
                   [&](const op::Elementwise&) {
                     if (through_arithmetic_) propagate_to_inputs();
                   },
                   [&](const op::TopK&) { propagate_if_whole(); },
                   [&](const op::Reduce&) { propagate_if_whole(); },
                   [&](const op::Matmul&) { propagate_if_whole(); },
                   [&](const op::Interpolate&) { propagate_if_whole(); },
               },
               node->op);
  }

  // An assertion checks only the elements read from it, so halve the repeats until one is left.
  Expr collapse_repeats(Expr value, int axis) const {
    for (int64_t count = value->shape[axis]; count > 1; count = value->shape[axis]) {
      const int64_t half = (count + 1) / 2;
      value = graph_->assert_equal(
          {graph_->slice(value, axis, 0, half), graph_->slice(value, axis, count - half, half)});
    }
    return value;
  }

  void undo_view(const op::View& view, Region region) {
    const int rank = static_cast<int>(view.axes.size());
    Region in_input{std::vector<IndexRanges>(rank), region.value};
    std::vector<int> order(rank);
    for (int i = 0; i < rank; ++i) {
      const auto [axis, start, step] = view.axes[i];
      IndexRanges& index_ranges = in_input.axes[axis];
      for (const auto& [first, end] : region.axes[i]) {
        const int64_t low = start + ((step < 0 ? end - 1 : first) * step);
        if (std::abs(step) <= 1)
          index_ranges.emplace_back(low, low + (step == 0 ? 1 : end - first));
        if (std::abs(step) > 1 && end - first > kMaxRanges) return;
        for (int64_t n = first; std::abs(step) > 1 && n < end; ++n) {
          index_ranges.emplace_back(start + (n * step), start + (n * step) + 1);
        }
      }
      std::ranges::sort(index_ranges);
      if (step == 0) index_ranges.resize(1);
      order[axis] = i;
      if (!graph_) continue;
      const int64_t count = in_input.value->shape[i];
      if (step == 0) in_input.value = collapse_repeats(in_input.value, i);
      if (step < 0) in_input.value = graph_->slice(in_input.value, i, count - 1, count, -1);
    }
    if (graph_) in_input.value = graph_->permute(in_input.value, order);
    propagate(view.input, std::move(in_input));
  }

  void undo_gather(const op::Gather& gather, Region region) {
    std::vector<int64_t> indices;
    for (const auto& [first, end] : region.axes[gather.axis]) {
      indices.insert(indices.end(), gather.indices.begin() + first, gather.indices.begin() + end);
    }
    propagate(gather.input, region_at(graph_, std::move(region), gather.axis, indices));
  }

  void undo_concat(const op::Concat& concat, const Region& region) {
    int64_t start = 0;
    for (const Expr member : concat.inputs) {
      const int64_t end = start + member->shape[concat.axis];
      if (auto part = clip_region(graph_, region, concat.axis, start, end))
        propagate(member, std::move(*part));
      start = end;
    }
  }

  void undo_cast(Expr node, const op::Cast& cast, Region region) {
    if (!can_undo_cast(node, cast)) return;
    if (graph_) {
      const DType old = cast.input->dtype;
      const Expr round_trip =
          graph_->cast(graph_->cast(region.value, old, true), region.value->dtype);
      region.value = graph_->cast(graph_->assert_equal({region.value, round_trip}), old, true);
    }
    propagate(cast.input, std::move(region));
  }

  // Only where every bit is on both sides.
  void undo_repack(Expr node, const op::Repack& repack, Expr value) {
    const auto [packed, fields] =
        repack.packs ? std::pair(node, repack.input) : std::pair(repack.input, node);
    if (repack.table || repack.block_type ||
        8 * value_bytes(*packed) != element_count(fields->shape) * repack.fields.bits)
      return;
    const Shape& shape = repack.input->shape;
    if (graph_)
      value = graph_->repack({value, !repack.packs, repack.fields}, shape, repack.input->dtype);
    propagate(repack.input, whole_region(shape, value));
  }

  // A longer strided slice counts as lost, so that a plan never grows with the size of a tensor.
  static constexpr int64_t kMaxRanges = int64_t{1} << 20;

  Graph* graph_;
  bool through_arithmetic_;
  std::unordered_map<Expr, std::vector<Region>> regions_;
  std::priority_queue<std::pair<int32_t, Expr>> pending_;  // Users come before their inputs.
  ReadMap reads_;
};

ReadMap covered_reads(const std::vector<Expr>& results, bool through_arithmetic) {
  BackwardWalk walk(nullptr, through_arithmetic);
  for (const Expr result : results) walk.propagate_whole(result, nullptr);
  return walk.run();
}

}  // namespace

ReadMap invert(Graph& graph, const std::vector<Expr>& results, const std::vector<Expr>& values) {
  BackwardWalk walk(&graph, false);
  for (size_t i = 0; i < results.size(); ++i) walk.propagate_whole(results[i], values[i]);
  return walk.run();
}

ReadMap recoverable_reads(const std::vector<Expr>& results) {
  return covered_reads(results, false);
}

ReadMap wholly_used_reads(const std::vector<Expr>& results) { return covered_reads(results, true); }

}  // namespace regraft
