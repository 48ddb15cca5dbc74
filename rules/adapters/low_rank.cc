// Between PEFT's two matrices and the axes of their weight.

#include "rules/adapters/low_rank.h"

namespace regraft {
namespace {

// The shapes of a and b, without the rank.
std::pair<Shape, Shape> factor_shapes(const Shape& shape, bool is_stacked, bool has_inputs_first) {
  const size_t outputs = (is_stacked ? 1 : 0) + (has_inputs_first ? 1 : 0);
  Shape a = shape;
  Shape b(shape.size(), 1);
  if (is_stacked) b[0] = shape[0];
  std::swap(a[outputs], b[outputs]);
  return {a, b};
}

Shape with_rank(Shape shape, int64_t rank) {
  shape.push_back(rank);
  return shape;
}

}  // namespace

LowRank as_low_rank(Graph& graph, const Lora& lora, const Shape& shape) {
  const auto [a, b] = factor_shapes(shape, lora.a->shape.size() == 3, lora.has_inputs_first);
  const int64_t rank = lora.b->shape.back();
  return {graph.reshape(graph.transpose(lora.a), with_rank(a, rank)),
          graph.reshape(lora.b, with_rank(b, rank)),
          lora.scale,
          lora.kind,
          lora.magnitude ? graph.reshape(lora.magnitude, with_rank(b, 1)) : nullptr,
          element_count(a)};
}

Lora as_lora(Graph& graph, LowRank update, const Shape& shape, bool is_stacked,
             std::optional<bool> has_inputs_first) {
  if (shape.empty()) refuse_adapter("its update would be that of a scalar");
  const auto fits = [&](bool is_turned) {
    if (is_turned && !is_stacked && shape.size() != 2) return false;
    const auto [a, b] = factor_shapes(shape, is_stacked, is_turned);
    return std::equal(a.begin(), a.end(), update.a->shape.begin(), std::greater_equal()) &&
           std::equal(b.begin(), b.end(), update.b->shape.begin(), std::greater_equal());
  };
  const bool is_turned = has_inputs_first.value_or(!fits(false) && fits(true));
  // The layer's inputs have become its outputs.
  if (!fits(is_turned) && !update.magnitude) std::swap(update.a, update.b);
  if (!fits(is_turned))
    refuse_adapter("its inputs and outputs are mixed, so its update has no low rank");
  const auto [a, b] = factor_shapes(shape, is_stacked, is_turned);
  if (update.magnitude && update.dora_inputs != element_count(a))
    refuse_adapter("DoRA's magnitudes are the norms of its rows, and those lose or gain values");
  const auto as_matrix = [&](Expr factor, const Shape& full) {
    const int64_t columns = factor->shape.back();
    const Shape flat = is_stacked ? Shape{shape[0], element_count(full) / shape[0], columns}
                                  : Shape{element_count(full), columns};
    return graph.reshape(graph.broadcast(factor, with_rank(full, columns)), flat);
  };
  return {.a = graph.transpose(as_matrix(update.a, a)),
          .b = as_matrix(update.b, b),
          .scale = update.scale,
          .kind = update.kind,
          .has_inputs_first = is_turned,
          .magnitude = update.magnitude ? as_matrix(update.magnitude, b) : nullptr};
}

}  // namespace regraft
