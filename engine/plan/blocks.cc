#include "engine/plan/blocks.h"

#include <algorithm>
#include <unordered_map>

namespace regraft {
namespace {

// `operands` are rows of bytes already.
Expr move_bytes(Graph& graph, Expr node, const std::vector<Expr>& operands) {
  const int64_t block = block_elements(node->dtype);
  if (node->shape.empty() || node->shape.back() % block != 0) return nullptr;
  const Shape shape = TensorInfo{node->dtype, node->shape}.as_stored().shape;
  const auto last = static_cast<int>(shape.size()) - 1;
  if (const auto* read = std::get_if<op::Read>(&node->op))
    return graph.read(read->source, read->tensor, shape, DType::uint8);
  // The only constant is zero, and bytes of zero mean that in every type that we decode.
  if (is<op::Fill>(node)) return graph.constant(int64_t{0}, shape, DType::uint8);
  if (is<op::Reshape>(node)) return graph.reshape(operands[0], shape);
  if (const auto* repack = std::get_if<op::Repack>(&node->op)) {
    return graph.repack({.input = operands[0], .packs = true, .block_type = repack->block_type},
                        shape, DType::uint8);
  }
  if (const auto* view = std::get_if<op::View>(&node->op)) {
    std::vector<op::ViewAxis> axes = view->axes;
    op::ViewAxis& row = axes.back();
    if (row.axis != last || row.step != 1 || row.start % block != 0) return nullptr;
    row.start = size_bytes(node->dtype, row.start);
    return graph.view(operands[0], std::move(axes), shape);
  }
  const auto* gather = std::get_if<op::Gather>(&node->op);
  const auto* lookup = std::get_if<op::Lookup>(&node->op);
  if ((gather && gather->axis == last) || (lookup && lookup->axis == last)) return nullptr;
  return graph.with_inputs(node, operands);
}

}  // namespace

Expr without_block_types(Graph& graph, Expr value) {
  const auto has_blocks = [](Expr node) { return is_block_type(node->dtype); };
  if (value->depth == 0 && !has_blocks(value)) return value;
  const std::vector<Expr> nodes = reachable({value});
  if (std::ranges::none_of(nodes, has_blocks)) return value;
  std::unordered_map<Expr, Expr> lowered;
  for (const Expr node : nodes) {
    std::vector<Expr> operands = inputs(node);
    for (Expr& operand : operands) operand = lowered.at(operand);
    const Expr result =
        has_blocks(node) ? move_bytes(graph, node, operands) : graph.with_inputs(node, operands);
    if (!result) return nullptr;
    lowered[node] = result;
  }
  return lowered.at(value);
}

}  // namespace regraft
