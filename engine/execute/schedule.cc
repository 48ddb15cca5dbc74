#include "engine/execute/schedule.h"

#include <algorithm>
#include <numeric>

#include "engine/execute/evaluator.h"
#include "engine/plan/substitute.h"

namespace regraft {
namespace {

// A larger reduction is local enough for each tile to compute its own part.
constexpr int64_t kMaxSharedReductionBytes = int64_t{1} << 20;
constexpr int64_t kThinSliceBytes = 256;
constexpr SourceId kSharedValues{.is_intermediate = true};

bool is_large(Expr value) { return element_count(value->shape) > kPieceElements; }

template <class Predicate>
bool has_node(Expr value, Predicate predicate) {
  return std::ranges::any_of(reachable({value}), predicate);
}

bool is_of_whole_tensor(Expr node) {
  return is<op::TopK>(node) ||
         (is<op::Reduce>(node) && value_bytes(*node) <= kMaxSharedReductionBytes);
}

// The backend's last bit may depend on the box, and what is ranked must be the same wherever it is
// read. Indices take several looks at their scores besides.
bool needs_stored_input(const op::TopK& top) {
  return top.gives_indices || has_node(top.input, [](Expr node) { return needs_backend(*node); });
}

Expr slice_to(Graph& graph, Expr value, const Box& box) {
  std::vector<op::ViewAxis> axes(box.size.size());
  for (size_t i = 0; i < axes.size(); ++i) axes[i] = {static_cast<int>(i), box.start[i]};
  return graph.view(value, std::move(axes), box.size);
}

bool is_transposed(const op::View& view, const Shape& shape) {
  int last = -1;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1 && std::exchange(last, view.axes[i].axis) > view.axes[i].axis) return true;
  }
  return false;
}

}  // namespace

Schedule::Schedule(const Plan& plan, Sources sources, std::span<const Part> parts)
    : graph_(Graph::on_top_of(plan.graph)), sources_(sources) {
  passes.reserve(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    Expr value = plan.tensors[parts[i].tensor].value;
    if (parts[i].box) value = slice_to(graph_, value, *parts[i].box);
    if (element_count(value->shape) > 0) add_pass(with_shared_values(value), false, i);
    orders_.clear();
  }
}

Expr Schedule::with_shared_values(Expr value) {
  if (value->depth == 0) return value;
  const std::vector<Expr> nodes = reachable({value});
  std::unordered_set<Expr> ranked;
  for (const Expr node : nodes) {
    const auto* top = std::get_if<op::TopK>(&node->op);
    if (top != nullptr && needs_stored_input(*top)) ranked.insert(top->input);
  }
  std::unordered_map<Expr, Expr> replaced;
  for (const Expr node : nodes) {
    std::vector<Expr> operands = inputs(node);
    for (Expr& operand : operands) operand = replaced.at(operand);
    Expr result = operands == inputs(node) ? node : graph_.with_inputs(node, operands);
    if (element_count(result->shape) > 0) result = with_cheap_inputs(result);
    const bool is_shared = ranked.contains(node) || (is_of_whole_tensor(result) && node != value);
    replaced[node] = is_shared ? share(result) : result;
  }
  return replaced.at(value);
}

// Shares the inputs that the node would read or compute many times over.
Expr Schedule::with_cheap_inputs(Expr node) {
  if (const auto* view = std::get_if<op::View>(&node->op)) return with_cheap_input(node, *view);
  std::vector<Expr> operands = inputs(node);
  if (is<op::Matmul>(node) && is_large(node)) {
    for (Expr& factor : operands) {
      if (has_node(factor, is_deep_product) ||
          (is_large(factor) && order_of(factor).needs_whole_rows))
        factor = share(factor);
    }
  }
  const auto* gather = std::get_if<op::Gather>(&node->op);
  const auto* lookup = std::get_if<op::Lookup>(&node->op);
  if ((gather != nullptr || lookup != nullptr) && is_large(node) && is_large(operands[0])) {
    // A band of the result holds only a few of the indices, unless they are on the last axis.
    const int axis = gather != nullptr ? gather->axis : lookup->axis;
    const StorageOrder& order = order_of(operands[0]);
    const int64_t row_elements = row_major_strides(node->shape)[axis];
    if (order.strides[axis] < row_elements && row_elements > 1 &&
        (order.hides_fastest_axis || scatters_reads(node, axis, order)))
      operands[0] = share(operands[0]);
  }
  return operands == inputs(node) ? node : graph_.with_inputs(node, operands);
}

Expr Schedule::with_cheap_input(Expr node, const op::View& view) {
  if (!is_large(view.input)) return node;
  const StorageOrder& order = order_of(view.input);
  const size_t rank = node->shape.size();
  std::vector<int> axes(rank);
  std::vector<op::ViewAxis> untransposed(rank);
  Shape size(rank);
  for (size_t i = 0; i < rank; ++i) {
    axes[i] = view.axes[i].axis;
    untransposed[axes[i]] = view.axes[i];
    size[axes[i]] = node->shape[i];
  }
  if (order.needs_whole_rows && is_large(node) && is_transposed(view, node->shape))
    return graph_.permute(share(graph_.view(view.input, untransposed, size)), axes);

  // Each thin slice of the fastest axis reads much that it does not want. Once that has cost as
  // much as a copy would, the rest are cut from a copy in which that axis is the slowest.
  const std::vector<size_t> by_stride = axes_by_stride(order, view.input->shape);
  if (by_stride.size() < 2) return node;
  const auto fastest = static_cast<int>(by_stride[0]);
  const int64_t width = size_bytes(node->dtype);
  const int64_t length = view.input->shape[fastest];
  if (size[fastest] * width >= kThinSliceBytes || size[fastest] * 2 > length) return node;
  int64_t& cost_bytes = sliced_bytes_[view.input];
  if (cost_bytes < 4 * value_bytes(*view.input)) {
    cost_bytes += element_count(size) / size[fastest] * std::min(length * width, kShortRunBytes);
    return node;
  }
  std::vector<int> there(rank);
  std::iota(there.begin(), there.end(), 0);
  std::vector<int> back = there;
  std::rotate(there.begin(), there.begin() + fastest, there.begin() + fastest + 1);
  std::rotate(back.begin(), back.begin() + 1, back.begin() + fastest + 1);
  const Expr copy = graph_.permute(share(graph_.permute(view.input, there)), back);
  return graph_.with_inputs(node, {copy});
}

Expr Schedule::share(Expr value) {
  if (is<op::Read>(value) || element_count(value->shape) == 0) return value;
  const auto [found, is_new] = reads_.try_emplace(value);
  if (!is_new) return found->second;
  add_pass(value, true, shared.size());
  found->second =
      graph_.read(kSharedValues, static_cast<TensorId>(shared.size()), value->shape, value->dtype);
  shared.push_back({value});
  return found->second;
}

void Schedule::add_pass(Expr value, bool is_shared, size_t index) {
  const Pass& pass =
      passes.emplace_back(Pass{without_reshapes(value), is_shared, static_cast<int32_t>(index)});
  if (value->depth == 0 && shared.empty()) return;
  for (const int32_t input : shared_inputs(pass)) ++shared[input].readers;
  for (const Expr node : reachable({pass.value})) {
    needs_backend = needs_backend || regraft::needs_backend(*node);
    gains_from_gpu = gains_from_gpu || regraft::gains_from_gpu(*node);
    computes = computes || needs_backend || is<op::Elementwise>(node) || is<op::Cast>(node) ||
               is<op::TopK>(node) || is<op::Repack>(node);
  }
}

// A final reshape changes no bytes, and would hide the source's storage order from the tiling.
Expr Schedule::without_reshapes(Expr value) {
  if (const auto* reshape = std::get_if<op::Reshape>(&value->op))
    return without_reshapes(reshape->input);
  const auto* cast = std::get_if<op::Cast>(&value->op);
  const Expr input = cast == nullptr ? nullptr : without_reshapes(cast->input);
  return cast == nullptr || input == cast->input ? value
                                                 : graph_.cast(input, value->dtype, cast->saturate);
}

std::vector<int32_t> shared_inputs(const Pass& pass) {
  std::vector<int32_t> indices;
  for (const Expr node : reads_of(pass.value)) {
    const auto& read = std::get<op::Read>(node->op);
    if (read.source == kSharedValues) indices.push_back(read.tensor);
  }
  return indices;
}

}  // namespace regraft
