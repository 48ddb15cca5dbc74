#include <fmt/format.h>

#include <array>
#include <cstring>

#include "engine/execute/evaluator.h"
#include "engine/execute/kernels/bit_fields.h"
#include "engine/execute/kernels/gguf_blocks.h"

namespace regraft {
namespace {

// `count` is of the unpacked values. Returns whether they fit.
bool repack_run(const op::Repack& op, std::span<const float> table, std::byte* from, std::byte* to,
                int64_t count) {
  auto* const in = reinterpret_cast<uint8_t*>(from);
  auto* const out = reinterpret_cast<uint8_t*>(to);
  const std::span values(reinterpret_cast<float*>(op.packs ? from : to), count);
  if (op.block_type && op.packs) return encode_blocks(*op.block_type, values, out);
  if (op.block_type) {
    decode_blocks(*op.block_type, in, values);
  } else if (op.table && op.packs) {
    find_nearest(table, values, out);
  } else if (op.table) {
    look_up_fields(op.fields, table, in, values);
  } else {
    (op.packs ? pack_fields : unpack_fields)(op.fields, in, out, count);
  }
  return true;
}

}  // namespace

void Evaluator::compute(const op::Repack& op, Expr expr, const Box& box, std::byte* out) {
  alignas(16) std::array<float, 256> entries{};
  const auto table = std::span(entries).first(op.table ? op.table->shape[0] : 0);
  if (op.table)
    evaluate_dense(op.table, whole_box(op.table->shape), std::as_writable_bytes(table).data());

  const PackingUnit unit = packing_unit(op, expr->dtype);
  Box units = box;
  units.start.back() /= unit.outputs;
  units.size.back() =
      divide_up(box.start.back() + box.size.back(), unit.outputs) - units.start.back();
  const auto in_elements = [](Box piece, int64_t per_unit) {
    piece.start.back() *= per_unit;
    piece.size.back() *= per_unit;
    return piece;
  };
  const StridedArray result = dense_array(out, box.size, expr->dtype);
  const Shape piece_size = band_size(units.size, tiling_->max_elements / unit.longer());
  for_each_piece(units, piece_size, [&](const Box& piece) {
    const Box padded = in_elements(piece, unit.inputs);
    const Box stored = intersect(padded, whole_box(op.input->shape)).value();
    const Scratch::Buffer input = scratch_for(op.input, padded.size);
    if (stored != padded)
      std::memset(input.data(), 0, size_bytes(op.input->dtype, element_count(padded.size)));
    evaluate(op.input, stored, dense_array(input.data(), padded.size, op.input->dtype));

    const Box made = in_elements(piece, unit.outputs);
    const Box wanted = intersect(made, box).value();
    const StridedArray place = subarray(result, wanted, box);
    const bool is_direct = made == wanted && is_dense(place, made.size, expr->dtype);
    const Scratch::Buffer spare = scratch_for(expr, is_direct ? Shape{0} : made.size);
    if (!repack_run(op, table, input.data(), is_direct ? place.data : spare.data(),
                    element_count((op.packs ? padded : made).size))) {
      findings_.add({fmt::format("a value is too large for {}, or is NaN",
                                 dtype_name(op.block_type.value_or(expr->dtype))),
                     "leave this tensor out with `except`"});
    }
    if (is_direct) return;
    copy_array(wanted.size, expr->dtype,
               subarray(dense_array(spare.data(), made.size, expr->dtype), wanted, made), place);
  });
}

}  // namespace regraft
