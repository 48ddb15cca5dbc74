// Codes of one byte beside their scales: FP8 in all its conventions, and compressed-tensors' int8.

#include <fmt/format.h>

#include <bit>

#include "rules/quantized/scheme.h"

namespace regraft {
namespace {

// Empty if the settings name no blocks.
Shape stated_blocks(const Json& settings) {
  if (const Json weights = compressed_weights(settings); !weights.is_null())
    return compressed_blocks(weights);
  const Json sizes = settings.value("weight_block_size", Json());
  if (sizes.is_null()) return {};
  return compressed_blocks({{"strategy", "block"}, {"block_structure", sizes}});
}

// A scale for the tensor, or for each row or column, needs no settings. Other blocks are taken from
// the shapes only where that leaves no doubt.
Shape find_blocks(const Shape& shape, const Shape& counts, const Shape& stated) {
  Shape block = blocks_of(shape.size(), stated);
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    if (counts[axis] != shape[axis]) block[axis] = kWholeAxis;
  }
  if (!stated.empty() && block_counts(shape, block) == counts) return block;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = shape[axis] / counts[axis];
    const bool is_clear = stated.empty() && std::has_single_bit(static_cast<uint64_t>(size));
    block[axis] = counts[axis] == 1 ? kWholeAxis : is_clear ? size : 1;
  }
  return block;
}

Form read_scaled(Graph& graph, const StoredWeight& weight) {
  const Json& settings = *weight.settings;
  const Expr codes = weight.codes();
  const Shape& shape = codes->shape;
  const Expr scale = weight.part(weight.scale_role());
  Shape counts = scale->shape;
  if (element_count(counts) == 1 || counts.size() < shape.size()) counts.resize(shape.size(), 1);
  const Shape stated = stated_blocks(settings);
  const bool has_its_rank =
      !shape.empty() && counts.size() == shape.size() && shape.size() <= kMaxRank / 2;
  const Shape block = has_its_rank ? find_blocks(shape, counts, stated) : Shape();
  if (!has_its_rank || block_counts(shape, block) != counts) {
    const bool has_sizes = !stated.empty() && stated.back() != kWholeAxis;
    refuse_quantized(fmt::format(
        "its scales {} do not fit it{}", shape_text(scale->shape),
        has_sizes ? " in blocks of " + shape_text(stated) : ", and no size of a block is given"));
  }
  Form form{.shape = shape,
            .codes = each_element(codes),
            .scale = {read_scale(graph, graph.reshape(scale, counts)), block},
            .has_power_of_two_scales = settings.value("scale_fmt", Json()) == "ue8m0"};
  const Json weights = compressed_weights(settings);
  if (codes->dtype == DType::int8)
    form.bits = static_cast<int>(
        whole_setting(weights.is_null() ? Json::object() : weights, "num_bits", 2, 8));
  form.is_symmetric = weights.is_null() || weights.value("symmetric", Json()) != false;
  if (weight.find("*_zero_point") || !form.is_symmetric) {
    const Expr zero = checked_part(weight, "*_zero_point", codes->dtype, scale->shape);
    form.zero = {graph.reshape(zero, counts), block};
  }
  return form;
}

Parts write_scaled(Graph& graph, const Form& form, const StoredWeight& like) {
  check_compressed_groups(form, *like.settings);
  const std::string role(like.scale_role());
  Parts parts = {{"*", form.codes.value}, {role, write_like(graph, form.scale, like, role)}};
  if (form.zero.value) parts["*_zero_point"] = write_like(graph, form.zero, like, "*_zero_point");
  return parts;
}

}  // namespace

std::vector<Scheme> scaled_schemes() {
  const std::vector<std::string_view> scales = {"*_scale_inv", "*_scale", "scale_weight",
                                                "qscale_weight", "scale"};
  return {
      {"fp8",
       "*",
       scales,
       {"*_zero_point"},
       {"", "fp8", "mxfp8", "fbgemm_fp8", kCompressedTensors, "modelopt", "quark"},
       [](Expr codes, const Json&) { return is_float8(codes->dtype); },
       read_scaled,
       write_scaled},
      {"int8",
       "*",
       scales,
       {"*_zero_point"},
       {kCompressedTensors},
       [](Expr codes, const Json&) { return codes->dtype == DType::int8; },
       read_scaled,
       write_scaled},
  };
}

}  // namespace regraft
