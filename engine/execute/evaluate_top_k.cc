#include <algorithm>

#include "engine/core/errors.h"
#include "engine/execute/evaluator.h"
#include "engine/execute/kernels/rank.h"

namespace regraft {

// Finds the k-th largest key digit by digit, with one look at the input for each.
void Evaluator::rank(const op::TopK& op, Expr expr) {
  const Expr input = op.input;
  const Scratch::Buffer counts = worker_.scratch.take(kHistogramBytes);
  const std::span histogram(reinterpret_cast<int64_t*>(counts.data()), size_t{1} << kDigitBits);
  // The order does not matter here, so the pieces follow the storage.
  const Shape piece_size = tiling_->piece_of(input);
  uint64_t threshold = 0;
  int64_t wanted = op.k;
  for (auto shift = static_cast<int>(8 * size_bytes(input->dtype)); (shift -= kDigitBits) >= 0;) {
    std::ranges::fill(histogram, 0);
    for_each_piece(whole_box(input->shape), piece_size, [&](const Box& piece) {
      const Scratch::Buffer values = scratch_for(input, piece.size);
      evaluate_dense(input, piece, values.data());
      if (count_digits(input->dtype, values.data(), element_count(piece.size), threshold, shift,
                       histogram))
        findings_.add(
            {"there is a NaN among the values to rank", "replace it first: where(x == x, x, 0)"});
    });
    uint64_t digit = histogram.size() - 1;
    for (; digit > 0 && histogram[digit] < wanted; --digit) wanted -= histogram[digit];
    threshold |= digit << shift;
  }
  ranking_ = {expr, threshold, wanted};
}

void Evaluator::compute(const op::TopK& op, Expr expr, const Box& box, std::byte* out) {
  const Expr input = op.input;
  if (ranking_.expr != expr) rank(op, expr);
  if (!op.gives_indices) return write_value_of_key(input->dtype, ranking_.threshold, out);

  Ranking& at = ranking_;
  if (box.start[0] < at.next_output) at = {expr, at.threshold, at.ties};
  const int64_t end = box.start[0] + box.size[0];
  while (at.next_output < end) {
    const Box piece{{at.next_input},
                    {std::min(tiling_->max_elements, input->shape[0] - at.next_input)}};
    const Scratch::Buffer scores = scratch_for(input, piece.size);
    evaluate_dense(input, piece, scores.data());
    for (int64_t i = 0; i < piece.size[0] && at.next_output < end; ++i, ++at.next_input) {
      const uint64_t key = key_of(input->dtype, scores.data() + (i * size_bytes(input->dtype)));
      if (key < at.threshold || (key == at.threshold && at.ties_taken++ >= at.ties)) continue;
      const int64_t place = at.next_output++ - box.start[0];
      if (place >= 0) reinterpret_cast<int64_t*>(out)[place] = at.next_input;
    }
    if (at.next_input == input->shape[0] && at.next_output < end)
      throw BadInput("the scores of a `take` changed while they were being read");
  }
}

}  // namespace regraft
