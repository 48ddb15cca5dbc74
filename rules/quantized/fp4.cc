// E2M1 codes, two to a byte: NVFP4 and MXFP4.

#include <array>

#include "rules/quantized/scheme.h"

namespace regraft {
namespace {

constexpr int64_t kMxBlock = 32;
constexpr int64_t kNvBlock = 16;

Form read_fp4_rows(Graph& graph, const StoredWeight& weight, Expr packed, int64_t group_size) {
  const Expr codes = graph.unpack(packed, {4}, 2 * packed->shape.back());
  const Shape block = blocks_of(codes->shape.size(), {group_size});
  const DType dtype = group_size == kMxBlock ? DType::uint8 : DType::float8_e4m3fn;
  const Expr scale =
      checked_part(weight, weight.scale_role(), dtype, block_counts(codes->shape, block));
  return {.shape = codes->shape,
          .codes = each_element(codes),
          .scale = {read_scale(graph, scale), block},
          .bits = 4,
          .table = e2m1_table(graph)};
}

// compressed-tensors' global scale divides, and ModelOpt's multiplies.
std::string_view tensor_scale_role(const StoredWeight& weight) { return weight.scheme->others[0]; }

Form read_nvfp4(Graph& graph, const StoredWeight& weight) {
  const Json weights = compressed_weights(*weight.settings);
  const bool is_mx = !weights.is_null() && group_setting(weights) == kMxBlock;
  Form form = read_fp4_rows(graph, weight, checked_codes(weight, DType::uint8),
                            is_mx ? kMxBlock : kNvBlock);
  const std::string_view role = tensor_scale_role(weight);
  if (is_mx && !weight.find(role)) return form;
  const Shape block = blocks_of(form.shape.size(), {kWholeAxis, kWholeAxis});
  const Shape counts = block_counts(form.shape, block);
  const Shape& stored = weight.part(role)->shape;
  const bool fits = element_count(stored) == element_count(counts);
  form.tensor_scale = {
      graph.reshape(checked_part(weight, role, DType::any_float, fits ? stored : counts), counts),
      block};
  form.divides_by_tensor_scale = !weights.is_null();
  return form;
}

Parts write_nvfp4(Graph& graph, const Form& form, const StoredWeight& like) {
  check_whole_groups(form.shape.back(), form.scale.block.back());
  Parts parts = {{std::string(like.scheme->codes), graph.pack(form.codes.value, {4}, DType::uint8)},
                 {"*_scale", write_like(graph, form.scale, like, "*_scale")}};
  if (const std::string role(tensor_scale_role(like)); form.tensor_scale.value)
    parts[role] = write_like(graph, form.tensor_scale, like, role);
  return parts;
}

// gpt-oss gives each block's bytes an axis, and its plain experts are transposed.
Form read_gpt_oss(Graph& graph, const StoredWeight& weight) {
  Shape shape = weight.part("*_scales")->shape;
  if (shape.size() < 2) refuse_quantized("its scales are no matrix");
  shape.push_back(kMxBlock / 2);
  const Expr blocks = checked_part(weight, "*_blocks", DType::uint8, shape);
  shape.pop_back();
  shape.back() *= kMxBlock / 2;
  checked_codes(weight, DType::uint8);
  Form form = read_fp4_rows(graph, weight, graph.reshape(blocks, shape), kMxBlock);
  form.axes = Form::Axes::transposed;
  form.shape = graph.transpose(form.codes.value)->shape;
  return form;
}

Parts write_gpt_oss(Graph& graph, const Form& form, const StoredWeight& like) {
  check_whole_groups(form.codes.value->shape.back(), kMxBlock);
  Shape shape = form.scale.value->shape;
  shape.push_back(kMxBlock / 2);
  return {{"*_blocks", graph.reshape(graph.pack(form.codes.value, {4}, DType::uint8), shape)},
          {"*_scales", write_like(graph, form.scale, like, "*_scales")}};
}

}  // namespace

Expr e2m1_table(Graph& graph) {
  static constexpr std::array<float, 16> kValues = {0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                                    -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
  return graph.literal<float>(kValues, DType::float32);
}

std::vector<Scheme> fp4_schemes() {
  const auto is_bytes = [](Expr codes, const Json&) { return codes->dtype == DType::uint8; };
  return {
      {"FP4",
       "*_packed",
       {"*_scale"},
       {"*_global_scale"},
       {kCompressedTensors},
       is_bytes,
       read_nvfp4,
       write_nvfp4},
      {"NVFP4", "*", {"*_scale"}, {"*_scale_2"}, {"modelopt"}, is_bytes, read_nvfp4, write_nvfp4},
      {"MXFP4", "*_blocks", {"*_scales"}, {}, {"", "mxfp4"}, is_bytes, read_gpt_oss, write_gpt_oss},
  };
}

}  // namespace regraft
