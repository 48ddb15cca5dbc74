#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/plan/expr.h"

namespace regraft {

// Creates and owns expressions. Callers must have checked that the arguments are valid. Views are
// folded as they are created, so transposing twice gives back the original tensor.
class Graph {
 public:
  Graph();
  // A graph whose expressions may also use those of `below`, which must not grow any more.
  static Graph on_top_of(const Graph& below);
  Graph(Graph&&) noexcept;
  Graph& operator=(Graph&&) noexcept;
  ~Graph();

  Expr read(SourceId source, TensorId tensor, Shape shape, DType dtype);
  Expr read(SourceId source, TensorId tensor, const TensorInfo& info);
  Expr fill(op::Fill fill, Shape shape, DType dtype);
  Expr constant(std::variant<int64_t, double> value, const Shape& shape, DType dtype);
  template <class Number>
  Expr literal(std::span<const Number> values, DType dtype) {
    const std::string bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    return fill({op::Fill::Literal{bytes}}, {std::ssize(values)}, dtype);
  }

  Expr view(Expr input, std::vector<op::ViewAxis> axes, Shape shape);
  Expr reshape(Expr input, Shape shape);
  Expr permute(Expr input, std::span<const int> order);
  Expr swap_axes(Expr input, int one, int other);
  Expr transpose(Expr matrices);  // Swaps the last two axes.
  Expr slice(Expr input, int axis, int64_t start, int64_t count, int64_t step = 1);
  Expr broadcast(Expr input, const Shape& shape);  // Follows NumPy's rules.
  Expr gather(Expr input, int axis, std::vector<int64_t> indices);
  Expr lookup(Expr input, int axis, Expr indices);
  Expr concat(const std::vector<Expr>& inputs, int axis);

  Expr cast(Expr input, DType dtype, bool saturate = false);
  Expr repack(const op::Repack& repack, Shape shape, DType dtype);
  // The first `count` fields of each row.
  Expr unpack(Expr packed, op::Repack::Fields fields, int64_t count);
  Expr pack(Expr codes, op::Repack::Fields fields, DType dtype);
  // table[codes], and the index of the entry that is nearest to each value.
  Expr look_up(Expr table, Expr codes);
  Expr nearest(Expr table, Expr values);
  Expr elementwise(op::Elementwise::Kind kind, std::vector<Expr> inputs);
  Expr top_k(Expr input, int64_t k, bool gives_indices);
  Expr reduce(op::Reduce::Kind kind, Expr input, std::vector<int> axes);
  Expr matmul(Expr left, Expr right);
  Expr interpolate(op::Interpolate interpolate, Shape shape);
  Expr assert_equal(const std::vector<Expr>& inputs);

  // Applies `expr`'s operation to other inputs of the same shapes.
  Expr with_inputs(Expr expr, const std::vector<Expr>& inputs);

 private:
  struct Nodes;
  Expr intern(Op op, Shape shape, DType dtype);
  Expr slice_of_concat(Expr input, const std::vector<op::ViewAxis>& axes, const Shape& shape);

  std::unique_ptr<Nodes> nodes_;
};

}  // namespace regraft
