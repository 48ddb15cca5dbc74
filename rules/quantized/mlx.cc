// MLX's affine mode: weight = code * scale + bias.

#include <fmt/format.h>

#include "rules/quantized/scheme.h"
#include "rules/syntax/operand.h"

namespace regraft {
namespace {

Form read_mlx(Graph& graph, const StoredWeight& weight) {
  const Json& settings = *weight.settings;
  if (const Json mode = settings.value("mode", Json("affine")); mode != "affine")
    refuse_quantized(fmt::format("MLX's mode {} is not known", quote(mode)));
  const auto bits = static_cast<int>(whole_setting(settings, "bits", 2, 8));
  const Expr packed = checked_codes(weight, DType::uint32);
  const Expr codes = graph.unpack(packed, {bits}, packed->shape.back() * 32 / bits);
  const Shape block = blocks_of(codes->shape.size(), {group_setting(settings)});
  check_whole_groups(codes->shape.back(), block.back());
  const Shape counts = block_counts(codes->shape, block);
  return {.shape = codes->shape,
          .codes = each_element(codes),
          .scale = {checked_part(weight, "scales", DType::any_float, counts), block},
          .offset = {checked_part(weight, "biases", DType::any_float, counts), block},
          .bits = bits,
          .is_symmetric = false};
}

Parts write_mlx(Graph& graph, const Form& form, const StoredWeight& /*like*/) {
  check_whole_groups(form.shape.back(), form.scale.block.back());
  return {{"*", graph.pack(form.codes.value, {form.bits}, DType::uint32)},
          {"scales", form.scale.value},
          {"biases", form.offset.value}};
}

}  // namespace

std::vector<Scheme> mlx_schemes() {
  const auto is_words = [](Expr codes, const Json&) { return codes->dtype == DType::uint32; };
  return {{"MLX", "*", {"scales"}, {"biases"}, {"mlx"}, is_words, read_mlx, write_mlx}};
}

}  // namespace regraft
