// compressed-tensors' settings, and its packed integers. Its other formats are in scaled.cc and
// fp4.cc.

#include <fmt/format.h>

#include <algorithm>

#include "engine/checkpoint/boxes.h"
#include "rules/quantized/scheme.h"
#include "rules/syntax/operand.h"

namespace regraft {
namespace {

constexpr int64_t kPackedWordBits = 32;

// Rows are padded to whole words, so only weight_shape tells their length.
Shape unpacked_shape(const StoredWeight& weight, const Shape& packed) {
  const Expr stated = weight.part("*_shape");
  const auto bytes = known_content(stated);
  if (!bytes) refuse_quantized("its weight_shape is changed, or is not in the description");
  Shape shape = content_integers(*bytes, stated->dtype);
  if (shape.size() != packed.size() || !is_valid(shape))
    refuse_quantized(fmt::format("its weight_shape, {}, does not fit it", shape_text(shape)));
  return shape;
}

Form read_packed(Graph& graph, const StoredWeight& weight) {
  const Json weights = compressed_weights(*weight.settings);
  const auto bits = static_cast<int>(whole_setting(weights, "num_bits", 1, 8));
  if (weights.value("type", Json("int")) != "int") refuse_quantized("its type is not int");
  const auto in_words = [&](Shape shape, size_t axis) {
    shape[axis] = divide_up(shape[axis] * bits, kPackedWordBits);
    return shape;
  };
  const Shape shape = unpacked_shape(weight, checked_codes(weight, DType::int32)->shape);
  const Expr packed =
      checked_part(weight, "*_packed", DType::int32, in_words(shape, shape.size() - 1));
  const Shape block = blocks_of(shape.size(), compressed_blocks(weights));
  const Shape counts = block_counts(shape, block);
  const bool is_one =
      element_count(counts) == 1 && element_count(weight.part("*_scale")->shape) == 1;
  const Expr scale = checked_part(weight, "*_scale", DType::any_float,
                                  is_one ? weight.part("*_scale")->shape : counts);
  Form form{.shape = shape,
            .codes = each_element(graph.unpack(packed, {bits}, shape.back())),
            .scale = {graph.reshape(scale, counts), block},
            .bits = bits,
            .middle = 1 << (bits - 1),
            .is_symmetric = weights.value("symmetric", Json()) != false};
  if (weight.find("*_zero_point") || !form.is_symmetric) {
    const size_t rows = shape.size() - 2;
    const Expr zeros = checked_part(weight, "*_zero_point", DType::int32, in_words(counts, rows));
    form.zero = {unpack_rows(graph, zeros, {bits}, counts[rows]), block};
  }
  return form;
}

Parts write_packed(Graph& graph, const Form& form, const StoredWeight& like) {
  check_compressed_groups(form, *like.settings);
  const Expr old_shape = like.part("*_shape");
  const Expr shape = graph.literal<int64_t>(form.shape, DType::int64);
  Parts parts = {{"*_packed", graph.pack(form.codes.value, {form.bits}, DType::int32)},
                 {"*_scale", write_like(graph, form.scale, like, "*_scale")},
                 {"*_shape", form.shape == like.form.value().shape ? old_shape : shape}};
  if (form.zero.value) parts["*_zero_point"] = pack_rows(graph, form.zero.value, {form.bits});
  return parts;
}

}  // namespace

Json compressed_weights(const Json& settings) {
  if (quantization_method(settings) != kCompressedTensors) return nullptr;
  if (!settings.value("transform_config", Json()).empty())
    refuse_quantized("it is stored for a transform_config, which rotates the inputs at run time");
  const Json weights = settings.value("weights", Json());
  if (!weights.is_object()) refuse_quantized("none of the config_groups is known to be about it");
  return weights;
}

void check_compressed_groups(const Form& form, const Json& settings) {
  if (const Json weights = compressed_weights(settings);
      !weights.is_null() && weights.value("strategy", Json()) != "block")
    check_whole_groups(form.shape.back(), form.scale.block.back());
}

Shape compressed_blocks(const Json& weights) {
  const Json strategy = weights.value("strategy", Json());
  if (strategy == "tensor") return {kWholeAxis, kWholeAxis};
  if (strategy == "channel") return {1, kWholeAxis};
  if (strategy == "group" || strategy == "tensor_group") return {1, group_setting(weights)};
  const Json sizes = weights.value("block_structure", Json());
  if (strategy != "block" || !sizes.is_array() || sizes.size() != 2)
    refuse_quantized(fmt::format("the strategy {} with blocks of {} is not known", quote(strategy),
                                 quote(sizes)));
  const auto size = [](const Json& value) {
    return whole_setting({{"block", value}}, "block", 1, INT32_MAX);
  };
  return {size(sizes[0]), size(sizes[1])};
}

std::vector<Scheme> compressed_tensors_schemes() {
  const auto is_packed = [](Expr codes, const Json&) { return codes->dtype != DType::uint8; };
  return {{"compressed-tensors",
           "*_packed",
           {"*_scale"},
           {"*_shape", "*_zero_point"},
           {kCompressedTensors},
           is_packed,
           read_packed,
           write_packed}};
}

}  // namespace regraft
