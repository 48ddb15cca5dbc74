// A trip to the GPU. Operands are laid out by the CPU's loops and sent as they are ready, while the
// GPU works on the earlier ones. The worker waits only once, for the result.

#include "engine/execute/evaluator.h"

namespace regraft {

std::byte* Evaluator::twin_of(std::byte* address) const {
  return worker_.gpu->memory() + worker_.scratch.offset_bytes(address);
}

void Evaluator::make_trip(Expr expr, const Box& box, const StridedArray& out) {
  const Scratch::Buffer values = scratch_for(expr, box.size);
  const StridedArray array = dense_array(values.data(), box.size, expr->dtype);
  // Making an operand may take a trip of its own, whose fetch also answers for this one's start.
  const int64_t doubts_before = doubtful_trips_;
  is_on_gpu_ = true;
  apply(expr, box, array);
  is_on_gpu_ = false;
  const int64_t size = element_count(box.size) * size_bytes(expr->dtype);
  if (!worker_.gpu->fetch(twin_of(array.data), array.data, size)) ++doubtful_trips_;
  copy_array(box.size, expr->dtype, array, out);
  if (doubtful_trips_ == doubts_before) return;
  // Infinities that the source holds are no overflow, and only a look at each step can tell.
  const ValueProblems found = recheck(expr, box, nullptr, array.data);
  findings_.add({found.overflow, found.overflow_help});
}

void Evaluator::send_operand(Expr input, const Box& box, std::byte* out) {
  const StridedArray array = dense_array(out, box.size, input->dtype);
  if (tiling_->on_gpu.contains(input) && !tiling_->memoized.contains(input))
    return apply(input, box, array);
  const Box sent{box.start, without_repeats(input, box.size)};
  const Scratch::Buffer once = scratch_for(input, sent == box ? Shape{0} : sent.size);
  StridedArray from = dense_array(sent == box ? out : once.data(), sent.size, input->dtype);
  is_on_gpu_ = false;
  evaluate(input, sent, from);
  is_on_gpu_ = true;
  worker_.gpu->send(from.data, twin_of(from.data),
                    element_count(sent.size) * size_bytes(input->dtype));
  if (sent == box) return;
  for (size_t axis = 0; axis < sent.size.size(); ++axis) {
    if (sent.size[axis] == 1) from.strides[axis] = 0;
  }
  copy_result(input, box.size, from, array);
}

}  // namespace regraft
