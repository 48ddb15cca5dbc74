// Chooses the scales of a form from the range of each block, and rounds to the nearest code.

#include <fmt/format.h>

#include "rules/quantized/scheme.h"

namespace regraft {
namespace {

class Rounding {
  using Kind = op::Elementwise::Kind;

 public:
  Rounding(Graph& graph, Expr values, Form& form)
      : graph_(graph), values_(values), form_(form), dtype_(form.codes.value->dtype) {
    if (is_floating(dtype_)) {
      lowest_ = lowest_value(dtype_);
      highest_ = highest_value(dtype_);
    } else {
      lowest_ = dtype_ == DType::int8 ? -(1 << (form.bits - 1)) : 0;
      highest_ = lowest_ + (1 << form.bits) - 1;
    }
  }

  void run() {
    const Shape& block = form_.scale.block;
    Expr low{};
    if (form_.is_symmetric) {
      set_symmetric_scale(block);
    } else {
      low = extreme(op::Reduce::Kind::min, values_, block);
      Expr high = extreme(op::Reduce::Kind::max, values_, block);
      if (form_.zero.value) {  // Zero itself must have a code.
        high = apply(Kind::maximum, high, 0.0);
        const double share = form_.lowest_zero / (highest_ - form_.lowest_zero);
        low = apply(Kind::minimum, low, apply(Kind::multiply, high, -share));
      }
      set_scale(apply(Kind::divide, apply(Kind::subtract, high, low), highest_ - lowest_));
    }
    const Field scale = effective_scale(graph_, form_);
    Expr steps = values_;
    if (form_.offset.value) steps = apply(Kind::subtract, steps, store(form_.offset, low));
    steps = apply(Kind::divide, steps, spread(graph_, scale, values_->shape));
    if (form_.unit != 1) steps = apply(Kind::divide, steps, form_.unit);
    if (form_.zero.value) {
      const Expr zero =
          low ? apply(Kind::subtract, number(lowest_, low), apply(Kind::divide, low, scale.value))
              : number(form_.middle, scale.value);
      steps =
          apply(Kind::add, steps, store(form_.zero, to_code(zero, lowest_ + form_.lowest_zero)));
    } else if (form_.middle != 0) {
      steps = apply(Kind::add, steps, form_.middle);
    }
    form_.codes.value = form_.table ? graph_.nearest(form_.table, steps) : to_code(steps, lowest_);
  }

 private:
  Expr number(double value, Expr like) {
    return graph_.constant(value, like->shape, DType::float32);
  }
  Expr apply(Kind kind, Expr left, Expr right) { return graph_.elementwise(kind, {left, right}); }
  Expr apply(Kind kind, Expr left, double right) { return apply(kind, left, number(right, left)); }

  // Returns what is stored, for each element.
  Expr store(Field& field, Expr value) {
    field.value = graph_.cast(value, field.value->dtype);
    return spread(graph_, {graph_.cast(field.value, DType::float32), field.block}, values_->shape);
  }

  Expr to_code(Expr steps, double lowest) {
    if (is_floating(dtype_)) return graph_.cast(steps, dtype_, true);
    const Expr whole = graph_.elementwise(Kind::round, {steps});
    return graph_.cast(apply(Kind::minimum, apply(Kind::maximum, whole, lowest), highest_), dtype_);
  }

  // Of each block. A partial one is filled with zeros.
  Expr extreme(op::Reduce::Kind kind, Expr values, const Shape& block) {
    const Shape counts = block_counts(values->shape, block);
    Shape apart;
    std::vector<int> inner;
    for (int axis = 0; axis < std::ssize(block); ++axis) {
      Shape padding = values->shape;
      const int64_t length = std::min(block[axis], padding[axis]);
      padding[axis] = (counts[axis] * length) - padding[axis];
      values = graph_.concat({values, graph_.constant(0.0, padding, DType::float32)}, axis);
      if (counts[axis] > 1) apart.push_back(counts[axis]);
      if (length == 1) continue;
      inner.push_back(static_cast<int>(apart.size()));
      apart.push_back(length);
    }
    return graph_.reshape(graph_.reduce(kind, graph_.reshape(values, apart), inner), counts);
  }

  Expr one_if_zero(Expr value) {
    const Expr is_set = graph_.cast(graph_.cast(value, DType::float32), DType::boolean, true);
    return graph_.elementwise(Kind::select,
                              {is_set, graph_.cast(value, DType::float32), number(1, value)});
  }

  void set_symmetric_scale(const Shape& block) {
    // NF4's and FP4's tables end at 1. Only E2M1's, which is ours, goes further.
    const double top = form_.table           ? (form_.table == e2m1_table(graph_) ? 6 : 1)
                       : is_floating(dtype_) ? highest_
                       : form_.unit != 1     ? 1
                                             : (highest_ - lowest_) / 2;
    const Expr sizes = graph_.elementwise(Kind::abs, {values_});
    Expr scale = apply(Kind::divide, extreme(op::Reduce::Kind::max, sizes, block), top);
    if (Field& whole = form_.tensor_scale; whole.value) {
      const Expr factor =
          one_if_zero(apply(Kind::divide, extreme(op::Reduce::Kind::max, sizes, whole.block),
                            top * highest_value(form_.scale.value->dtype)));
      scale = apply(Kind::divide, scale, graph_.broadcast(factor, scale->shape));
      whole.value = graph_.cast(
          form_.divides_by_tensor_scale ? apply(Kind::divide, number(1, factor), factor) : factor,
          whole.value->dtype);
    }
    set_scale(scale);
  }

  void set_scale(Expr scale) {
    // The cast rounds to nearest, and with this factor up, so that no value is clipped.
    constexpr double kRoundsUp = 1.4999999;
    const DType dtype = form_.scale.value->dtype;
    if (form_.has_power_of_two_scales || dtype == DType::float8_e8m0fnu) {
      scale =
          graph_.cast(apply(Kind::multiply, one_if_zero(scale), kRoundsUp), DType::float8_e8m0fnu);
      scale = graph_.cast(scale, DType::float32);
    }
    // A scale that is zero, or rounds to it, would make its block's codes NaN.
    const double least = dtype == DType::float16         ? 0x1p-24
                         : dtype == DType::float8_e4m3fn ? 0x1p-9
                                                         : 0x1p-100;
    form_.scale.value = graph_.cast(apply(Kind::maximum, scale, least), dtype, is_float8(dtype));
  }

  Graph& graph_;
  Expr values_;
  Form& form_;
  DType dtype_;
  double lowest_ = 0;
  double highest_ = 0;
};

}  // namespace

Form round_anew(Graph& graph, Expr plain, const Form& like) {
  const Expr values = graph.cast(to_stored_axes(graph, plain, like.axes), DType::float32);
  const Shape& shape = values->shape;
  Form form = like;
  form.shape = plain->shape;
  for (const auto member : kFields) {
    if (Field& field = form.*member; field.value) field.block = blocks_like(field, shape.size());
  }
  if (const DType dtype = like.codes.value->dtype; is_block_type(dtype)) {
    if (!can_encode(dtype)) {
      refuse_quantized(
          fmt::format("its blocks change, and only llama.cpp can make {}", dtype_name(dtype)),
          "write it with `quantize: q8_0`, or leave it plain");
    }
    check_whole_groups(shape.back(), block_elements(dtype));
    form.codes.value =
        graph.repack({.input = values, .packs = true, .block_type = dtype}, shape, dtype);
    return form;
  }
  Rounding(graph, values, form).run();
  if (Field& index = form.group_index; index.value) {
    const size_t rows = shape.size() - 2;
    form.usual_index = usual_group_index(graph, shape.size(), shape[rows], form.scale.block[rows]);
    index.value = graph.broadcast(form.usual_index.value, block_counts(shape, index.block));
  }
  return form;
}

}  // namespace regraft
