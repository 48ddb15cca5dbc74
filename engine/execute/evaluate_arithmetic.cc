#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "engine/execute/evaluator.h"
#include "engine/execute/kernels/arithmetic.h"
#include "engine/execute/kernels/cast.h"

namespace regraft {
namespace {

using ElementwiseKind = op::Elementwise::Kind;

// PyTorch computes these powers without pow, and so rounds them correctly.
std::optional<ElementwiseKind> power_shortcut(const op::Elementwise& power, DType dtype) {
  Expr exponent = power.inputs[1];
  while (is<op::View>(exponent) || is<op::Reshape>(exponent)) exponent = inputs(exponent)[0];
  const auto* fill = std::get_if<op::Fill>(&exponent->op);
  const auto* constant = fill == nullptr ? nullptr : std::get_if<op::Fill::Constant>(&fill->method);
  if (constant == nullptr || !is_floating(dtype)) return std::nullopt;
  const double value = std::visit([](auto n) { return static_cast<double>(n); }, constant->value);
  if (value == 2) return ElementwiseKind::multiply;
  if (value == 0.5) return ElementwiseKind::sqrt;
  if (value == -0.5) return ElementwiseKind::rsqrt;
  return std::nullopt;
}

ElementwiseKind combining_op(op::Reduce::Kind kind) {
  if (kind == op::Reduce::Kind::sum) return ElementwiseKind::add;
  return kind == op::Reduce::Kind::min ? ElementwiseKind::minimum : ElementwiseKind::maximum;
}

// Flattens all but the last `axes` axes into one batch axis.
Shape batched(const Shape& size, int axes) {
  Shape shape{element_count(Shape(size.begin(), size.end() - axes))};
  shape.insert(shape.end(), size.end() - axes, size.end());
  return shape;
}

// A piece size that ends in `last`, and takes up to `max_batches` indices of the leading axes.
Shape batch_piece(const Shape& size, const Shape& last, int64_t max_batches) {
  Shape piece = band_size(Shape(size.begin(), size.end() - std::ssize(last)), max_batches);
  piece.insert(piece.end(), last.begin(), last.end());
  return piece;
}

}  // namespace

void Evaluator::record_overflow(Expr expr) {
  if (is_floating(expr->dtype)) {
    findings_.add({fmt::format("arithmetic in {} turns a finite value into infinity or NaN",
                               dtype_name(expr->dtype)),
                   "look for a division by zero, or a root, log or acos of a value that has none"});
  } else {
    findings_.add({"a result does not fit int64, or there is none",
                   "look for a division by zero, or a shift by a negative count"});
  }
}

void Evaluator::evaluate_operand(Expr input, const Box& box, std::byte* out) {
  if (is_on_gpu_) return send_operand(input, box, out);
  evaluate_dense(input, box, out);
  if (recheck_.chosen == nullptr) return;
  // No operation overflows on ones, so those take the place of the elements that do not count.
  const int64_t width = size_bytes(input->dtype);
  const bool truth = true;
  alignas(16) std::array<std::byte, 16> one{};
  cast_values(DType::boolean, reinterpret_cast<const std::byte*>(&truth), input->dtype, one.data(),
              1, false);
  for (int64_t i = 0, count = element_count(box.size); i < count; ++i) {
    if (!recheck_.chosen[i]) std::memcpy(out + (i * width), one.data(), width);
  }
}

void Evaluator::apply_in_place(ElementwiseKind kind, Expr expr, std::byte* values,
                               std::byte* others, int64_t count) {
  if (is_on_gpu_) {
    std::vector<JobArray> operands = {{values, {count}}};
    if (others != nullptr) operands.push_back({others, {count}});
    run_job(op::Elementwise{kind}, expr, std::move(operands), {values, {count}});
  } else if (apply_exact(kind, expr->dtype, values, others, count)) {
    record_overflow(expr);
  }
}

void Evaluator::run_job(const Op& op, Expr expr, std::vector<JobArray> inputs, JobArray output) {
  BackendJob job{&op, expr->dtype, std::move(inputs), std::move(output)};
  if (is_on_gpu_) {
    for (JobArray& input : job.inputs) input.data = twin_of(input.data);
    job.output.data = twin_of(job.output.data);
    worker_.gpu->run(job);
  } else if (worker_.devices.run_on_cpu(job)) {
    record_overflow(expr);
  }
}

void Evaluator::copy_result(Expr expr, const Shape& size, const StridedArray& from,
                            const StridedArray& to) {
  if (is_on_gpu_) {
    run_job(op::View{}, expr, {{from.data, size, from.strides}}, {to.data, size, to.strides});
  } else {
    copy_array(size, expr->dtype, from, to);
  }
}

void Evaluator::compute(const op::Elementwise& op, Expr expr, const Box& box, std::byte* out) {
  if (op.kind == ElementwiseKind::select) return select(op, expr, box, out);
  const int64_t count = element_count(box.size);
  const std::optional<ElementwiseKind> unary =
      op.kind == ElementwiseKind::power            ? power_shortcut(op, expr->dtype)
      : is_exact(op.kind) && op.inputs.size() == 1 ? std::optional(op.kind)
                                                   : std::nullopt;
  if (unary || is_square(expr)) {
    const ElementwiseKind kind = unary.value_or(op.kind);
    evaluate_operand(op.inputs[0], box, out);
    apply_in_place(kind, expr, out, kind == ElementwiseKind::multiply ? out : nullptr, count);
    return;
  }
  const Scratch::Buffer operand = scratch_for(expr, box.size);
  if (is_exact(op.kind)) {
    evaluate_operand(op.inputs[0], box, out);
    for (const Expr input : std::span(op.inputs).subspan(1)) {
      evaluate_operand(input, box, operand.data());
      apply_in_place(op.kind, expr, out, operand.data(), count);
    }
    return;
  }
  evaluate_operand(op.inputs[0], box, operand.data());
  if (op.kind != ElementwiseKind::power) {
    run_job(expr->op, expr, {{operand.data(), {count}}}, {out, {count}});
    return;
  }
  const Scratch::Buffer exponent = scratch_for(expr, box.size);
  evaluate_operand(op.inputs[1], box, exponent.data());
  run_job(expr->op, expr, {{operand.data(), {count}}, {exponent.data(), {count}}}, {out, {count}});
}

void Evaluator::select(const op::Elementwise& op, Expr expr, const Box& box, std::byte* out) {
  const int64_t count = element_count(box.size);
  const Scratch::Buffer condition = scratch_for(op.inputs[0], box.size);
  const Scratch::Buffer mask = scratch_for(op.inputs[0], box.size);
  const Scratch::Buffer values = scratch_for(expr, box.size);
  auto* const chosen = reinterpret_cast<bool*>(mask.data());
  evaluate_operand(op.inputs[0], box, condition.data());
  for (const bool is_first : {false, true}) {
    const std::byte* const truths = condition.data();
    for (int64_t i = 0; i < count; ++i) chosen[i] = (truths[i] != std::byte{0}) == is_first;
    for (int64_t i = 0; recheck_.chosen != nullptr && i < count; ++i)
      chosen[i] &= recheck_.chosen[i];
    if (std::find(chosen, chosen + count, true) == chosen + count) continue;
    evaluate_branch(op.inputs[is_first ? 1 : 2], box, chosen, is_first ? values.data() : out);
    if (is_first) copy_chosen(expr->dtype, chosen, values.data(), out, count);
  }
}

// An overflow counts only in an element that is chosen, as in where(x != 0, 1 / x, 0).
void Evaluator::evaluate_branch(Expr branch, const Box& box, const bool* chosen, std::byte* out) {
  if (recheck_.number != 0) {
    const Recheck outer = std::exchange(recheck_, {++recheck_count_, chosen});
    evaluate_dense(branch, box, out);
    recheck_ = outer;
    return;
  }
  ValueProblems before = std::exchange(findings_, {});
  evaluate_dense(branch, box, out);
  if (!findings_.overflow.empty())
    findings_ = recheck(branch, box, chosen, scratch_for(branch, box.size).data());
  before.add(findings_);
  findings_ = std::move(before);
}

void Evaluator::compute(const op::Reduce& op, Expr expr, const Box& box, std::byte* out) {
  Box input = box;
  for (const int axis : op.axes) input.size[axis] = op.input->shape[axis];
  const Shape strides = dense_strides(box.size, size_bytes(expr->dtype));
  for_each_piece(input, band_size(input.size, tiling_->max_elements), [&](const Box& piece) {
    Box part = piece;
    bool first = true;
    for (const int axis : op.axes) {
      first = first && piece.start[axis] == 0;
      part.start[axis] = 0;
      part.size[axis] = 1;
    }
    // The piece is contiguous in the input, so its results are contiguous in `out`.
    std::byte* const results = out + offset_within(part, box, strides);
    const Scratch::Buffer values = scratch_for(expr, piece.size);
    evaluate_operand(op.input, piece, values.data());
    const Scratch::Buffer partial = scratch_for(expr, part.size);
    run_job(expr->op, expr, {{values.data(), piece.size}},
            {first ? results : partial.data(), part.size});
    if (!first)
      apply_in_place(combining_op(op.kind), expr, results, partial.data(),
                     element_count(part.size));
  });
}

void Evaluator::compute(const op::Matmul& op, Expr expr, const Box& box, std::byte* out) {
  constexpr int64_t kMinDepthStep = 512;
  const int64_t max_elements = tiling_->max_elements;
  const size_t row_axis = box.size.size() - 2;
  const size_t column_axis = row_axis + 1;
  const int64_t depth = op.left->shape.back();
  const int64_t side = std::max(box.size[row_axis], box.size[column_axis]);
  const int64_t step = std::min(depth, std::max(kMinDepthStep, max_elements / side));
  const Shape block{std::min(box.size[row_axis], max_elements / step),
                    std::min(box.size[column_axis], max_elements / step)};
  const Shape piece_size =
      batch_piece(box.size, block, max_elements / (std::max(block[0], block[1]) * step));
  const StridedArray array = dense_array(out, box.size, expr->dtype);

  for_each_piece(box, piece_size, [&](const Box& piece) {
    const bool whole = piece == box;
    const Scratch::Buffer own_sum = scratch_for(expr, piece.size);
    std::byte* const sum = whole ? out : own_sum.data();
    for (int64_t done = 0; done < depth; done += step) {
      Box left = piece;
      Box right = piece;
      left.start[column_axis] = right.start[row_axis] = done;
      left.size[column_axis] = right.size[row_axis] = std::min(step, depth - done);
      const Scratch::Buffer a = scratch_for(expr, left.size);
      const Scratch::Buffer b = scratch_for(expr, right.size);
      evaluate_operand(op.left, left, a.data());
      evaluate_operand(op.right, right, b.data());
      const Scratch::Buffer term = scratch_for(expr, piece.size);
      run_job(expr->op, expr,
              {{a.data(), batched(left.size, 2)}, {b.data(), batched(right.size, 2)}},
              {done == 0 ? sum : term.data(), batched(piece.size, 2)});
      if (done > 0)
        apply_in_place(ElementwiseKind::add, expr, sum, term.data(), element_count(piece.size));
    }
    if (whole) return;
    copy_result(expr, piece.size, dense_array(sum, piece.size, expr->dtype),
                subarray(array, piece, box));
  });
}

void Evaluator::compute(const op::Interpolate& op, Expr expr, const Box& box, std::byte* out) {
  // LibTorch resamples whole planes only.
  const size_t leading = box.size.size() - op.axes;
  const auto with_planes_of = [&](Box part, const Shape& shape) {
    for (size_t axis = leading; axis < shape.size(); ++axis) {
      part.start[axis] = 0;
      part.size[axis] = shape[axis];
    }
    return part;
  };
  const auto [from, to] = plane_elements(op, *expr);
  const Shape piece_size = batch_piece(box.size, Shape(box.size.end() - op.axes, box.size.end()),
                                       tiling_->max_elements / std::max(from, to));
  const StridedArray array = dense_array(out, box.size, expr->dtype);
  for_each_piece(box, piece_size, [&](const Box& piece) {
    const Box input = with_planes_of(piece, op.input->shape);
    const Box output = with_planes_of(piece, expr->shape);
    const Scratch::Buffer values = scratch_for(expr, input.size);
    evaluate_operand(op.input, input, values.data());
    const Scratch::Buffer results = scratch_for(expr, output.size);
    run_job(expr->op, expr, {{values.data(), batched(input.size, op.axes)}},
            {results.data(), batched(output.size, op.axes)});
    const StridedArray planes = dense_array(results.data(), output.size, expr->dtype);
    copy_result(expr, piece.size, subarray(planes, piece, output), subarray(array, piece, box));
  });
}

}  // namespace regraft
