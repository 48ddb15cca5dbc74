#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "engine/execute/evaluator.h"

namespace regraft {
namespace {

// An index in a gather's input, and its index in the output.
using Pick = std::pair<int64_t, int64_t>;

template <class Bits>
void copy_elements(std::span<const Pick> picks, const std::byte* from, int64_t from_stride,
                   std::byte* to, int64_t to_stride) {
  for (const auto& [index, position] : picks)
    std::memcpy(to + (position * to_stride), from + (index * from_stride), sizeof(Bits));
}

// Copies a slab of `size` for each pick.
void copy_picks(const Shape& size, int64_t element_bytes, int axis, std::span<const Pick> picks,
                const StridedArray& from, const StridedArray& to) {
  // Setting up a strided copy costs as much as moving some dozens of elements singly.
  if (element_count(size) >= 64 && from.strides[axis] > element_bytes) {
    for (const auto& [index, position] : picks) {
      strided_copy(size, element_bytes, from.data + (index * from.strides[axis]), from.strides,
                   to.data + (position * to.strides[axis]), to.strides);
    }
    return;
  }
  constexpr std::array kCopiers = {copy_elements<uint8_t>, copy_elements<uint16_t>,
                                   copy_elements<uint32_t>, copy_elements<uint64_t>,
                                   copy_elements<std::array<uint64_t, 2>>};
  const auto copy = kCopiers[std::countr_zero(static_cast<uint64_t>(element_bytes))];
  for_each_offset(size, from.strides, to.strides, [&](int64_t from_bytes, int64_t to_bytes) {
    copy(picks, from.data + from_bytes, from.strides[axis], to.data + to_bytes, to.strides[axis]);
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

void Evaluator::copy_layout(const op::Gather& op, Expr /*expr*/, const Box& box,
                            const StridedArray& out) {
  gather(op.input, op.axis, std::span(op.indices).subspan(box.start[op.axis], box.size[op.axis]),
         box, out);
}

void Evaluator::copy_layout(const op::Lookup& op, Expr /*expr*/, const Box& box,
                            const StridedArray& out) {
  const Box wanted{{box.start[op.axis]}, {box.size[op.axis]}};
  const Scratch::Buffer values = scratch_for(op.indices, wanted.size);
  evaluate_dense(op.indices, wanted, values.data());
  const std::span indices(reinterpret_cast<int64_t*>(values.data()), wanted.size[0]);
  const int64_t length = op.input->shape[op.axis];
  for (int64_t& index : indices) {
    const bool is_inside = index >= -length && index < length;
    if (!is_inside && findings_.overflow.empty()) {
      findings_.add({fmt::format("the index {} is outside an axis of {}", index, length),
                     "check that the indices belong to this tensor and this axis"});
    }
    index = !is_inside ? 0 : index < 0 ? index + length : index;
  }
  gather(op.input, op.axis, indices, box, out);
}

// `indices` stand for the box's own on that axis.
void Evaluator::gather(Expr input, int axis, std::span<const int64_t> indices, const Box& box,
                       const StridedArray& out) {
  const int64_t width = size_bytes(input->dtype);
  const int64_t inner = row_major_strides(box.size)[axis];
  const int64_t step_bytes = std::max(inner, tiling_->orders.at(input).strides[axis]) * width;
  Shape slab = box.size;
  slab[axis] = 1;
  // Slabs that are stored apart, and interleaved in `out`, are collected and transposed together.
  const bool is_collected = step_bytes > kShortRunBytes && element_count(slab) > 1 &&
                            std::abs(out.strides[axis]) == width;
  const Scratch::Buffer collected = scratch_for(input, is_collected ? box.size : Shape{0});
  StridedArray to = is_collected ? dense_array(collected.data(), slab, input->dtype) : out;
  if (is_collected) to.strides[axis] = element_count(slab) * width;

  // Indices that lie close together are fetched as one range.
  const int64_t longest_step = is_collected ? 0 : 1 + (kShortRunBytes / step_bytes);
  const int64_t longest_range = tiling_->max_elements / inner;
  const auto fetch = [&](std::span<Pick> picks, int64_t low, int64_t high) {
    Box range = box;
    range.start[axis] = low;
    range.size[axis] = high - low + 1;
    if (picks.size() == 1)
      return evaluate(input, range, {to.data + (picks[0].second * to.strides[axis]), to.strides});
    for (Pick& pick : picks) pick.first -= low;
    // The limit on its length makes sure that every piece holds the whole range.
    for_each_piece(range, band_size(range.size, tiling_->max_elements), [&](const Box& piece) {
      const Scratch::Buffer values = scratch_for(input, piece.size);
      const StridedArray from = dense_array(values.data(), piece.size, input->dtype);
      evaluate(input, piece, from);
      Shape size = piece.size;
      size[axis] = 1;
      copy_picks(size, width, axis, picks, from, subarray(to, piece, range));
    });
  };
  std::vector<Pick> picks;
  for (int64_t done = 0; done < std::ssize(indices); done += kMaxSortedIndices) {
    const auto some =
        indices.subspan(done, std::min(kMaxSortedIndices, std::ssize(indices) - done));
    picks.resize(some.size());
    for (int64_t i = 0; i < std::ssize(some); ++i) picks[i] = {some[i], done + i};
    const auto [low, high] = std::ranges::minmax(some);
    if (high - low < std::min(longest_range, longest_step * std::ssize(some) / 2)) {
      fetch(picks, low, high);
      continue;
    }
    std::ranges::sort(picks);
    for (size_t first = 0, end = 1; first < picks.size(); first = end++) {
      while (end < picks.size() && picks[end].first - picks[end - 1].first <= longest_step &&
             picks[end].first - picks[first].first < longest_range) {
        ++end;
      }
      fetch(std::span(picks).subspan(first, end - first), picks[first].first, picks[end - 1].first);
    }
  }
  if (is_collected) copy_array(box.size, input->dtype, to, out);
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
