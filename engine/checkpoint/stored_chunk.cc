#include <algorithm>
#include <memory>

#include "engine/checkpoint/boxes.h"
#include "engine/checkpoint/stored.h"
#include "engine/checkpoint/strided_copy.h"

namespace regraft {
namespace {

// Reading through a gap of this size costs about as much as another system call.
constexpr int64_t kMaxGapBytes = 1024;
constexpr size_t kMaxRangesPerBatch = 1024;
constexpr int64_t kChunkScratchBytes = int64_t{512} << 10;

// A box's axes, sorted from the largest stored stride to the smallest. Strides are in bytes.
struct StoredAxes {
  Shape size;
  Shape stored;
  Shape out;
};

StoredAxes stored_axes(const Chunk& chunk, int64_t element_bytes, const Shape& size,
                       const Shape& out_strides) {
  std::vector<size_t> order;
  for (size_t axis = 0; axis < size.size(); ++axis) {
    if (size[axis] > 1) order.push_back(axis);
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t axis) { return chunk.strides[axis]; });
  StoredAxes axes;
  for (const size_t axis : order) {
    axes.size.push_back(size[axis]);
    axes.stored.push_back(chunk.strides[axis] * element_bytes);
    axes.out.push_back(out_strides[axis]);
  }
  return axes;
}

void negate_stored(std::span<std::byte> number, bool integer) {
  if (!integer) {
    number.back() ^= std::byte{0x80};
    return;
  }
  bool carry = true;
  for (std::byte& byte : number) {
    byte = static_cast<std::byte>(static_cast<int>(~byte) + static_cast<int>(carry));
    carry = carry && byte == std::byte{0};
  }
}

// Applies the chunk's byte order and its conj and neg flags in place.
void decode_stored(const Chunk& chunk, DType dtype, std::span<std::byte> bytes) {
  const bool complex = kind_of(dtype) == DTypeKind::complex;
  const size_t width = size_bytes(dtype) / (complex ? 2 : 1);
  bool imaginary = false;
  for (size_t at = 0; at < bytes.size(); at += width, imaginary = complex && !imaginary) {
    const std::span<std::byte> number = bytes.subspan(at, width);
    if (chunk.big_endian) std::ranges::reverse(number);
    if (chunk.negated != (imaginary && chunk.conjugated)) negate_stored(number, is_integer(dtype));
  }
}

}  // namespace

void read_chunk(const Chunk& chunk, int64_t record_offset_bytes, DType dtype, const Box& part,
                const ReadRanges& read, std::byte* out, const Shape& out_strides) {
  const int64_t element_bytes = size_bytes(dtype);
  const int64_t start_bytes = record_offset_bytes + chunk.offset_bytes +
                              (offset_within(part, chunk.box, chunk.strides) * element_bytes);
  const StoredAxes axes = stored_axes(chunk, element_bytes, part.size, out_strides);
  const bool encoded = chunk.big_endian || chunk.conjugated || chunk.negated;

  // The axes from `outer` on are dense enough to be read as one span.
  size_t outer = axes.size.size();
  int64_t span_bytes = element_bytes;
  bool in_place = !encoded;
  for (; outer > 0 && axes.stored[outer - 1] <= span_bytes + kMaxGapBytes; --outer) {
    const size_t axis = outer - 1;
    in_place = in_place && axes.stored[axis] == span_bytes && axes.out[axis] == span_bytes;
    span_bytes += (axes.size[axis] - 1) * axes.stored[axis];
  }
  const auto outer_part = [&](const Shape& size) {
    return Shape(size.begin(), size.begin() + static_cast<ptrdiff_t>(outer));
  };
  const auto read_spans = [&](const Shape& size, int64_t first_bytes, int64_t count_bytes,
                              std::byte* into, const Shape& into_strides) {
    std::vector<ReadRange> batch;
    for_each_offset(outer_part(size), axes.stored, into_strides, [&](int64_t from, int64_t to) {
      for (int64_t at = 0; at < count_bytes; at += kReadStepBytes) {
        if (batch.size() == kMaxRangesPerBatch) read(std::exchange(batch, {}));
        batch.push_back({first_bytes + from + at,
                         std::span(into + to + at, std::min(kReadStepBytes, count_bytes - at))});
      }
    });
    read(batch);
  };
  if (in_place) return read_spans(axes.size, start_bytes, span_bytes, out, axes.out);

  // Otherwise read into scratch, with the spans back to back, and copy from there.
  Shape piece_size(axes.size.size(), 1);
  Shape scratch_strides = axes.stored;
  int64_t scratch_bytes = element_bytes;
  for (size_t axis = axes.size.size(); axis-- > 0;) {
    if (axis < outer) scratch_strides[axis] = scratch_bytes;
    const int64_t stride = scratch_strides[axis];
    const int64_t room =
        stride == 0 ? axes.size[axis] : (kChunkScratchBytes - scratch_bytes) / stride;
    piece_size[axis] = std::min(axes.size[axis], room + 1);
    scratch_bytes += (piece_size[axis] - 1) * stride;
  }
  const auto scratch = std::make_unique_for_overwrite<std::byte[]>(scratch_bytes);
  for_each_piece(whole_box(axes.size), piece_size, [&](const Box& piece) {
    int64_t count_bytes = element_bytes;
    for (size_t axis = outer; axis < piece.size.size(); ++axis) {
      count_bytes += (piece.size[axis] - 1) * axes.stored[axis];
    }
    const int64_t piece_bytes = start_bytes + offset_of(piece.start, axes.stored);
    read_spans(piece.size, piece_bytes, count_bytes, scratch.get(), scratch_strides);
    if (encoded) decode_stored(chunk, dtype, std::span(scratch.get(), scratch_bytes));
    strided_copy(piece.size, element_bytes, scratch.get(), scratch_strides,
                 out + offset_of(piece.start, axes.out), axes.out);
  });
}

}  // namespace regraft
