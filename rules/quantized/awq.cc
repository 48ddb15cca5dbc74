// AWQ's GEMM layout packs codes and zeros along the outputs, eight to a word.

#include <fmt/format.h>

#include "engine/core/text.h"
#include "rules/quantized/scheme.h"
#include "rules/syntax/operand.h"

namespace regraft {
namespace {

constexpr op::Repack::Fields kAwqFields{4, op::Repack::Order::even_then_odd};
constexpr int64_t kAwqFieldsPerWord = 8;

Form read_awq(Graph& graph, const StoredWeight& weight) {
  Json settings = *weight.settings;
  for (const char* key : {"version", "format"}) {
    const Json layout = settings.value(key, Json());
    if (!layout.is_null() && lower_case(text_of(layout)) != "gemm")
      refuse_quantized(fmt::format("the AWQ {} {} is not known", key, quote(layout)));
  }
  // These are the names in AutoAWQ's own file.
  settings.emplace("bits", settings.value("w_bit", Json()));
  settings.emplace("group_size", settings.value("q_group_size", Json()));
  whole_setting(settings, "bits", 4, 4);
  const Expr packed = checked_codes(weight, DType::int32);
  const int64_t columns = packed->shape.back() * kAwqFieldsPerWord;
  const Expr codes = graph.unpack(packed, kAwqFields, columns);
  const Shape block = blocks_of(packed->shape.size(), {group_setting(settings), 1});
  const Expr zeros =
      checked_part(weight, "qzeros", DType::int32, block_counts(packed->shape, block));
  return {
      .shape = graph.transpose(codes)->shape,
      .axes = Form::Axes::transposed,
      .codes = each_element(codes),
      .scale = {checked_part(weight, "scales", DType::any_float, block_counts(codes->shape, block)),
                block},
      .zero = {graph.unpack(zeros, kAwqFields, columns), block},
      .bits = 4,
      .middle = 8,
      .is_symmetric = settings.value("zero_point", Json()) == false};
}

Parts write_awq(Graph& graph, const Form& form, const StoredWeight& /*like*/) {
  check_whole_groups(form.shape.back(), form.scale.block[form.shape.size() - 2]);
  check_whole_groups(form.codes.value->shape.back(), kAwqFieldsPerWord);
  return {{"qweight", graph.pack(form.codes.value, kAwqFields, DType::int32)},
          {"qzeros", graph.pack(form.zero.value, kAwqFields, DType::int32)},
          {"scales", form.scale.value}};
}

}  // namespace

std::vector<Scheme> awq_schemes() {
  const auto is_awq = [](Expr, const Json& settings) {
    return quantization_method(settings) == "awq";
  };
  return {{"AWQ", "qweight", {"scales"}, {"qzeros"}, {"awq"}, is_awq, read_awq, write_awq}};
}

}  // namespace regraft
