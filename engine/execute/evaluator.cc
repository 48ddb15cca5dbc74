#include "engine/execute/evaluator.h"

#include <fmt/format.h>

#include <cstring>

#include "engine/execute/kernels/cast.h"
#include "engine/execute/kernels/fill.h"

namespace regraft {

ValueProblems Evaluator::compute_tile(std::shared_ptr<const Tiling> tiling, const Box& tile,
                                      const StridedArray& out) {
  if (tiling != tiling_) {
    cache_ = {};
    ranking_ = {};
  }
  tiling_ = std::move(tiling);
  for_each_piece(tile, tiling_->piece_size, [&](const Box& piece) {
    evaluate(tiling_->root, piece, subarray(out, piece, tile));
  });
  return std::exchange(findings_, {});
}

void Evaluator::evaluate(Expr expr, const Box& box, const StridedArray& out) {
  worker_.poll();
  if (tiling_->memoized.contains(expr)) {
    evaluate_cached(expr, box, out);
  } else {
    dispatch(expr, box, out);
  }
}

void Evaluator::evaluate_dense(Expr expr, const Box& box, std::byte* out) {
  evaluate(expr, box, dense_array(out, box.size, expr->dtype));
}

void Evaluator::evaluate_cached(Expr expr, const Box& box, const StridedArray& out) {
  const ResultCache::Entry* entry = cache_.find(expr, box, recheck_.number);
  const Shape strides = dense_strides(box.size, size_bytes(expr->dtype));
  if (entry == nullptr) {
    ValueProblems before = std::exchange(findings_, {});
    const Scratch::Buffer values = scratch_for(expr, box.size);
    dispatch(expr, box, {values.data(), strides});
    std::byte* const end = values.data() + (element_count(box.size) * size_bytes(expr->dtype));
    cache_.add({expr,
                box,
                recheck_.number,
                {values.data(), end},
                std::exchange(findings_, std::move(before))},
               tiling_->cache_bytes);
    entry = cache_.find(expr, box, recheck_.number);
  }
  findings_.add(entry->findings);
  strided_copy(box.size, size_bytes(expr->dtype), entry->values.data(), strides, out.data,
               out.strides);
}

void Evaluator::dispatch(Expr expr, const Box& box, const StridedArray& out) {
  if (recheck_.number == 0) {
    return tiling_->on_gpu.contains(expr) ? make_trip(expr, box, out) : apply(expr, box, out);
  }
  // Below any other operation, elements are no longer in the places of the chosen ones.
  const bool keeps_places = is<op::Elementwise>(expr) || is<op::Cast>(expr);
  const Recheck outer = std::exchange(recheck_, keeps_places ? recheck_ : Recheck{-1});
  apply(expr, box, out);
  recheck_ = outer;
}

// Evaluates the box again on the CPU, for its findings alone.
ValueProblems Evaluator::recheck(Expr expr, const Box& box, const bool* chosen, std::byte* spare) {
  ValueProblems before = std::exchange(findings_, {});
  recheck_ = {++recheck_count_, chosen};
  dispatch(expr, box, dense_array(spare, box.size, expr->dtype));
  recheck_ = {};
  return std::exchange(findings_, std::move(before));
}

void Evaluator::apply(Expr expr, const Box& box, const StridedArray& out) {
  std::visit(
      [&](const auto& op) {
        if constexpr (requires { this->copy_layout(op, expr, box, out); }) {
          copy_layout(op, expr, box, out);
        } else if (is_dense(out, box.size, expr->dtype)) {
          compute(op, expr, box, out.data);
        } else {
          const Scratch::Buffer values = scratch_for(expr, box.size);
          compute(op, expr, box, values.data());
          copy_array(box.size, expr->dtype, dense_array(values.data(), box.size, expr->dtype), out);
        }
      },
      expr->op);
}

Scratch::Buffer Evaluator::scratch_for(Expr expr, const Shape& size) {
  return worker_.scratch.take(element_count(size) * size_bytes(expr->dtype));
}

void Evaluator::compute(const op::Read& op, Expr /*expr*/, const Box& box, std::byte* out) {
  if (op.source.is_intermediate) {
    findings_.add(worker_.shared.read(op.tensor, box, out));
  } else {
    worker_.sources[op.source.index]->read(op.tensor, box, out);
  }
}

void Evaluator::compute(const op::Fill& op, Expr expr, const Box& box, std::byte* out) {
  fill_values(op, *expr, box, out);
}

void Evaluator::compute(const op::Cast& op, Expr expr, const Box& box, std::byte* out) {
  const Scratch::Buffer values = scratch_for(op.input, box.size);
  evaluate_operand(op.input, box, values.data());
  const CastLosses losses = cast_values(op.input->dtype, values.data(), expr->dtype, out,
                                        element_count(box.size), op.saturate);
  ValueProblems found{.nonzero_count = static_cast<double>(losses.nonzero_count),
                      .zeroed_count = static_cast<double>(losses.zeroed_count)};
  if (losses.out_of_range) {
    found.overflow_help =
        op.input->dtype == DType::uint64 && expr->dtype == DType::int64
            ? "formulas on integers are in int64, so leave this tensor out"
            : "use a wider dtype, or clamp with `cast: {to: DTYPE, saturate: true}`";
    found.overflow =
        fmt::format("the value {:.10g} does not fit {}, whose range is {:.10g} to {:.10g}",
                    *losses.out_of_range, dtype_name(expr->dtype), lowest_value(expr->dtype),
                    highest_value(expr->dtype));
  }
  findings_.add(found);
}

void Evaluator::compute(const op::AssertEqual& op, Expr expr, const Box& box, std::byte* out) {
  evaluate_dense(op.inputs[0], box, out);
  const Scratch::Buffer other = scratch_for(expr, box.size);
  for (const Expr input : std::span(op.inputs).subspan(1)) {
    evaluate_dense(input, box, other.data());
    if (std::memcmp(out, other.data(), element_count(box.size) * size_bytes(expr->dtype)) != 0) {
      findings_.not_equal = true;
    }
  }
}

}  // namespace regraft
