// GPTQ packs the codes along the inputs, and the zeros along the outputs.

#include <fmt/format.h>

#include "engine/checkpoint/boxes.h"
#include "rules/quantized/scheme.h"
#include "rules/syntax/operand.h"

namespace regraft {
namespace {

constexpr int kGptqWordBits = 32;

// The first version stores each zero less one.
op::Repack::Fields gptq_zeros(const Form& form) {
  return {.bits = form.bits, .is_less_one = form.lowest_zero == 1};
}

Form read_gptq(Graph& graph, const StoredWeight& weight) {
  const Json& settings = *weight.settings;
  const Json layout =
      settings.value("is_marlin_format", Json()) == true
          ? "marlin"
          : settings.value("checkpoint_format", settings.value("format", Json("gptq")));
  if (layout != "gptq" && layout != "gptq_v2")
    refuse_quantized(fmt::format("the GPTQ format {} is not known", quote(layout)));
  const auto bits = static_cast<int>(whole_setting(settings, "bits", 2, 8));
  if (bits > 4 && bits < 8) refuse_quantized(fmt::format("GPTQ with {} bits is not known", bits));
  const Expr packed = checked_codes(weight, DType::int32);
  const size_t rank = packed->shape.size();
  const int64_t rows = packed->shape[rank - 2] * kGptqWordBits / bits;
  const Expr codes = unpack_rows(graph, packed, {bits}, rows);
  const Shape block = blocks_of(rank, {group_setting(settings), 1});
  Shape counts = block_counts(codes->shape, block);
  Form form{.shape = graph.transpose(codes)->shape,
            .axes = Form::Axes::transposed,
            .codes = each_element(codes),
            .scale = {checked_part(weight, "scales", DType::any_float, counts), block},
            .bits = bits,
            .middle = 1 << (bits - 1),
            .lowest_zero = layout == "gptq" ? 1 : 0,
            .is_symmetric = settings.value("sym", Json()) != false,
            .has_scattered_groups = settings.value("desc_act", Json()) == true};
  const int64_t columns =
      std::exchange(counts.back(), divide_up(counts.back() * bits, kGptqWordBits));
  const Expr zeros = checked_part(weight, "qzeros", DType::int32, counts);
  form.zero = {graph.unpack(zeros, gptq_zeros(form), columns), block};
  if (weight.find("g_idx") || form.has_scattered_groups) {
    Shape shape(codes->shape.begin(), codes->shape.end() - 1);
    const Expr index = checked_part(weight, "g_idx", DType::int32, shape);
    shape.push_back(1);
    form.group_index = {graph.reshape(index, shape), blocks_of(rank, {1, kWholeAxis})};
    form.usual_index = usual_group_index(graph, rank, rows, block[rank - 2]);
  }
  return form;
}

Parts write_gptq(Graph& graph, const Form& form, const StoredWeight& /*like*/) {
  const Shape& shape = form.codes.value->shape;
  for (const int64_t size : std::span(shape).last(2))
    check_whole_groups(size, form.bits == 3 ? kGptqWordBits : kGptqWordBits / form.bits);
  Parts parts = {{"qweight", pack_rows(graph, form.codes.value, {form.bits})},
                 {"qzeros", graph.pack(form.zero.value, gptq_zeros(form), DType::int32)},
                 {"scales", form.scale.value}};
  if (const Expr index = form.group_index.value)
    parts["g_idx"] = graph.reshape(index, Shape(shape.begin(), shape.end() - 1));
  return parts;
}

}  // namespace

std::vector<Scheme> gptq_schemes() {
  return {{"GPTQ",
           "qweight",
           {"scales"},
           {"qzeros", "g_idx"},
           {"gptq"},
           nullptr,
           read_gptq,
           write_gptq}};
}

}  // namespace regraft
