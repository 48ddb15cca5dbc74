#include <algorithm>
#include <cstring>

#include "engine/execute/evaluator.h"

namespace regraft {
namespace {

// An index in a gather's input, and its index in the output.
using Pick = std::pair<int64_t, int64_t>;

// Copies a slab of `size` for each pick. `from` starts at the first pick's index.
void copy_picks(const Shape& size, int64_t element_bytes, int axis, std::span<const Pick> picks,
                const StridedArray& from, const StridedArray& to) {
  const auto each_pick = [&](int64_t from_bytes, int64_t to_bytes, const auto& copy) {
    for (const auto& [index, position] : picks) {
      copy(from.data + from_bytes + ((index - picks[0].first) * from.strides[axis]),
           to.data + to_bytes + (position * to.strides[axis]));
    }
  };
  // Setting up a strided copy costs as much as moving some dozens of elements singly.
  if (element_count(size) >= 64) {
    each_pick(0, 0, [&](const std::byte* slab, std::byte* place) {
      strided_copy(size, element_bytes, slab, from.strides, place, to.strides);
    });
    return;
  }
  for_each_offset(size, from.strides, to.strides, [&](int64_t from_bytes, int64_t to_bytes) {
    each_pick(from_bytes, to_bytes, [&](const std::byte* element, std::byte* place) {
      std::memcpy(place, element, element_bytes);
    });
  });
}

}  // namespace

void Evaluator::copy_layout(const op::View& op, Expr expr, const Box& box,
                            const StridedArray& out) {
  const size_t rank = box.size.size();
  Box input{Shape(rank), Shape(rank)};
  Shape steps(rank);
  StridedArray input_out{out.data, Shape(rank)};
  for (size_t i = 0; i < rank; ++i) {
    const auto [axis, start, step] = op.axes[i];
    input.start[axis] = start + (box.start[i] * step);
    input.size[axis] = step == 0 ? 1 : box.size[i];
    steps[axis] = input.size[axis] == 1 ? 1 : std::abs(step);
    input_out.strides[axis] = out.strides[i];
    if (step < 0) {  // Read the input forwards, and fill the output backwards.
      input.start[axis] += (box.size[i] - 1) * step;
      input_out.data += (box.size[i] - 1) * out.strides[i];
      input_out.strides[axis] = -out.strides[i];
    }
  }
  copy_stepped(op.input, input, steps, input_out);

  // Only index 0 of each broadcast axis is filled so far. Copy it along the axis.
  Shape filled(rank);
  for (size_t i = 0; i < rank; ++i) filled[i] = input.size[op.axes[i].axis];
  for (size_t i = rank; i-- > 0;) {
    if (filled[i] == box.size[i]) continue;
    StridedArray first = out;
    first.strides[i] = 0;
    filled[i] = box.size[i] - 1;
    copy_array(filled, expr->dtype, first, {out.data + out.strides[i], out.strides});
    ++filled[i];
  }
}

// Takes `box.size` indices on each axis, `steps` apart.
void Evaluator::copy_stepped(Expr input, const Box& box, const Shape& steps,
                             const StridedArray& out) {
  if (std::ranges::all_of(steps, [](int64_t step) { return step == 1; })) {
    evaluate(input, box, out);
    return;
  }
  // For a short step, read the skipped elements too. For a long one, read index by index.
  Shape piece_size(steps.size());
  int64_t covered = 1;
  for (size_t axis = steps.size(); axis-- > 0;) {
    const bool apart = (steps[axis] - 1) * covered * size_bytes(input->dtype) > kShortRunBytes;
    const int64_t room = apart ? 1 : divide_up(tiling_->max_elements / covered, steps[axis]);
    piece_size[axis] = std::min(box.size[axis], room);
    covered *= ((piece_size[axis] - 1) * steps[axis]) + 1;
  }
  const Box taken = whole_box(box.size);
  for_each_piece(taken, piece_size, [&](const Box& piece) {
    Box cover = piece;
    for (size_t axis = 0; axis < steps.size(); ++axis) {
      cover.start[axis] = box.start[axis] + (piece.start[axis] * steps[axis]);
      cover.size[axis] = ((piece.size[axis] - 1) * steps[axis]) + 1;
    }
    const Scratch::Buffer values = scratch_for(input, cover.size);
    StridedArray from = dense_array(values.data(), cover.size, input->dtype);
    evaluate(input, cover, from);
    for (size_t axis = 0; axis < steps.size(); ++axis) from.strides[axis] *= steps[axis];
    copy_array(piece.size, input->dtype, from, subarray(out, piece, taken));
  });
}

void Evaluator::copy_layout(const op::Gather& op, Expr expr, const Box& box,
                            const StridedArray& out) {
  const int axis = op.axis;
  const int64_t element_bytes = size_bytes(expr->dtype);
  std::vector<Pick> picks;
  picks.reserve(box.size[axis]);
  for (int64_t i = 0; i < box.size[axis]; ++i)
    picks.emplace_back(op.indices[box.start[axis] + i], i);
  std::ranges::sort(picks);

  // Indices that lie close together are fetched as one range.
  const int64_t inner = row_major_strides(box.size)[axis];
  const int64_t longest_step = 1 + (kShortRunBytes / (inner * element_bytes));
  for (size_t first = 0, end = 1; first < picks.size(); first = end++) {
    while (end < picks.size() && picks[end].first - picks[end - 1].first <= longest_step &&
           (picks[end].first - picks[first].first + 1) * inner <= tiling_->max_elements) {
      ++end;
    }
    Box range = box;
    range.start[axis] = picks[first].first;
    range.size[axis] = picks[end - 1].first - picks[first].first + 1;
    // The limit above makes sure that every piece holds the whole range.
    for_each_piece(range, band_size(range.size, tiling_->max_elements), [&](const Box& piece) {
      const Scratch::Buffer values = scratch_for(expr, piece.size);
      const StridedArray from = dense_array(values.data(), piece.size, expr->dtype);
      evaluate(op.input, piece, from);
      Shape size = piece.size;
      size[axis] = 1;
      copy_picks(size, element_bytes, axis, std::span(picks).subspan(first, end - first), from,
                 subarray(out, piece, range));
    });
  }
}

void Evaluator::copy_layout(const op::Concat& op, Expr /*expr*/, const Box& box,
                            const StridedArray& out) {
  const int axis = op.axis;
  const int64_t end = box.start[axis] + box.size[axis];
  int64_t offset = 0;
  for (auto input = op.inputs.begin(); offset < end; offset += (*input++)->shape[axis]) {
    const int64_t first = std::max(offset, box.start[axis]);
    const int64_t last = std::min(offset + (*input)->shape[axis], end);
    if (first >= last) continue;
    Box part = box;
    part.start[axis] = first - offset;
    part.size[axis] = last - first;
    evaluate(*input, part,
             {out.data + ((first - box.start[axis]) * out.strides[axis]), out.strides});
  }
}

}  // namespace regraft
