#include "rules/quantized/form.h"

#include "engine/checkpoint/boxes.h"

namespace regraft {
namespace {

Field as_float(Graph& graph, const Field& field) {
  return {graph.cast(field.value, DType::float32), field.block};
}

// As `spread`, but each row takes the group that g_idx gives it.
Expr spread_by_index(Graph& graph, const Field& field, Expr index, const Shape& shape) {
  const int64_t columns = shape.back();
  const int64_t rows = shape[shape.size() - 2];
  const int64_t groups = field.value->shape[shape.size() - 2];
  const int64_t matrices = element_count(index->shape) / rows;
  index = graph.cast(graph.reshape(index, {matrices, rows}), DType::int64);
  if (matrices > 1) {
    std::vector<int64_t> starts(matrices);
    for (int64_t i = 0; i < matrices; ++i) starts[i] = i * groups;
    const Expr column = graph.reshape(graph.literal<int64_t>(starts, DType::int64), {matrices, 1});
    index = graph.elementwise(op::Elementwise::Kind::add,
                              {index, graph.broadcast(column, index->shape)});
  }
  return graph.reshape(graph.lookup(graph.reshape(field.value, {matrices * groups, columns}), 0,
                                    graph.reshape(index, {matrices * rows})),
                       shape);
}

}  // namespace

Shape blocks_of(size_t rank, const Shape& last) {
  Shape block(rank, 1);
  const auto count = static_cast<ptrdiff_t>(std::min(rank, last.size()));
  std::copy(last.end() - count, last.end(), block.end() - count);
  return block;
}

Shape blocks_like(const Field& like, size_t rank) {
  const auto own = static_cast<ptrdiff_t>(std::min<size_t>(like.block.size(), 2));
  return like.block.size() == rank
             ? like.block
             : blocks_of(rank, Shape(like.block.end() - own, like.block.end()));
}

Shape block_counts(const Shape& shape, const Shape& block) {
  Shape counts(shape.size());
  std::ranges::transform(shape, block, counts.begin(), divide_up);
  return counts;
}

Expr to_stored_axes(Graph& graph, Expr plain, Form::Axes axes) {
  if (axes == Form::Axes::flat) return graph.reshape(plain, {element_count(plain->shape)});
  return axes == Form::Axes::transposed ? graph.transpose(plain) : plain;
}

Expr to_plain_axes(Graph& graph, Expr stored, const Form& form) {
  return form.axes == Form::Axes::transposed ? graph.transpose(stored)
                                             : graph.reshape(stored, form.shape);
}

Expr spread(Graph& graph, const Field& field, const Shape& shape) {
  Expr value = field.value;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Shape sizes = value->shape;
    if (sizes[axis] == 1 || sizes[axis] == shape[axis]) continue;
    Shape apart = sizes;
    const auto inner = apart.insert(apart.begin() + axis + 1, 1);
    value = graph.reshape(value, apart);
    *inner = field.block[axis];
    sizes[axis] *= field.block[axis];
    value = graph.slice(graph.reshape(graph.broadcast(value, apart), sizes), axis, 0, shape[axis]);
  }
  return graph.broadcast(value, shape);
}

Field effective_scale(Graph& graph, const Form& form) {
  using Kind = op::Elementwise::Kind;
  Field scale = as_float(graph, form.scale);
  if (!form.tensor_scale.value) return scale;
  const Expr whole = graph.broadcast(as_float(graph, form.tensor_scale).value, scale.value->shape);
  scale.value = graph.elementwise(form.divides_by_tensor_scale ? Kind::divide : Kind::multiply,
                                  {scale.value, whole});
  return scale;
}

Expr decode(Graph& graph, const Form& form) {
  using Kind = op::Elementwise::Kind;
  const Expr codes = form.codes.value;
  const Shape& shape = codes->shape;
  if (is_block_type(codes->dtype))
    return graph.repack({.input = codes, .block_type = codes->dtype}, shape, DType::float32);
  Expr values = form.table ? graph.look_up(form.table, codes) : graph.cast(codes, DType::float32);
  const auto apply = [&](Kind kind, const Field& field) {
    const Expr index = form.group_index.value;
    values = graph.elementwise(kind, {values, index ? spread_by_index(graph, field, index, shape)
                                                    : spread(graph, field, shape)});
  };
  const auto number = [&](double value) {
    return each_element(graph.constant(value, shape, DType::float32));
  };
  if (form.zero.value) {
    apply(Kind::subtract, as_float(graph, form.zero));
  } else if (form.middle != 0) {
    apply(Kind::subtract, number(form.middle));
  }
  apply(Kind::multiply, effective_scale(graph, form));
  if (form.unit != 1) apply(Kind::multiply, number(form.unit));
  if (form.offset.value) apply(Kind::add, as_float(graph, form.offset));
  return values;
}

Field usual_group_index(Graph& graph, size_t rank, int64_t rows, int64_t group_size) {
  std::vector<int32_t> groups(rows);
  for (int64_t row = 0; row < rows; ++row) groups[row] = static_cast<int32_t>(row / group_size);
  Shape block(rank, kWholeAxis);
  block[rank - 2] = 1;
  return {graph.reshape(graph.literal<int32_t>(groups, DType::int32), blocks_of(rank, {rows, 1})),
          block};
}

}  // namespace regraft
