#include "rules/quantized/presets.h"

#include <algorithm>
#include <array>

#include "engine/checkpoint/boxes.h"

namespace regraft {
namespace {

Expr blank(Graph& graph, const Shape& shape, DType dtype) {
  return graph.constant(int64_t{0}, shape, dtype);
}

// Loaders multiply in the dtype of the model, so the scales have it too.
DType scale_dtype(Expr plain) {
  return plain->dtype == DType::float64 ? DType::float32 : plain->dtype;
}

LayerSettings compressed_settings(const char* format, int bits, const char* type,
                                  int64_t group_size) {
  Json weights = {{"num_bits", bits},
                  {"type", type},
                  {"symmetric", true},
                  {"dynamic", false},
                  {"strategy", group_size > 0 ? "group" : "channel"}};
  if (group_size > 0) weights["group_size"] = group_size;
  return std::make_shared<const Json>(
      Json{{kMethodKey, kCompressedTensors}, {"format", format}, {"weights", weights}});
}

template <DType codes>
void sketch_by_row(Graph& graph, Expr plain, int64_t /*group_size*/, StoredWeight& weight) {
  weight.settings = codes == DType::int8 ? compressed_settings("int-quantized", 8, "int", 0)
                                         : compressed_settings("float-quantized", 8, "float", 0);
  weight.parts = {{"*", blank(graph, plain->shape, codes)},
                  {"*_scale", blank(graph, {plain->shape[0], 1}, scale_dtype(plain))}};
}

void sketch_fp8_block(Graph& graph, Expr plain, int64_t /*group_size*/, StoredWeight& weight) {
  const Shape block = {128, 128};
  weight.settings = std::make_shared<const Json>(Json{{kMethodKey, "fp8"},
                                                      {"fmt", "e4m3"},
                                                      {"activation_scheme", "dynamic"},
                                                      {"weight_block_size", block}});
  weight.parts = {{"*", blank(graph, plain->shape, DType::float8_e4m3fn)},
                  {"*_scale_inv", blank(graph, block_counts(plain->shape, block), DType::float32)}};
}

void sketch_int4(Graph& graph, Expr plain, int64_t group_size, StoredWeight& weight) {
  weight.settings = compressed_settings("pack-quantized", 4, "int", group_size);
  weight.parts = {
      {"*_packed", blank(graph, block_counts(plain->shape, {1, 8}), DType::int32)},
      {"*_scale", blank(graph, block_counts(plain->shape, {1, group_size}), scale_dtype(plain))},
      {"*_shape", graph.literal<int64_t>(plain->shape, DType::int64)}};
}

void sketch_nf4(Graph& graph, Expr plain, int64_t /*group_size*/, StoredWeight& weight) {
  // The quantiles of a normal distribution, from the QLoRA paper (Dettmers et al., 2023).
  static constexpr std::array<float, 16> kQuantiles = {
      -1.0F,         -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F,
      -0.091050036F, 0.0F,        0.0795803F,   0.1609302F,  0.2461123F,   0.33791524F,
      0.44070983F,   0.562617F,   0.72295684F,  1.0F};
  constexpr int64_t kBlock = 64;
  const int64_t count = element_count(plain->shape);
  const DType own = scale_dtype(plain);
  const std::string_view dtype = dtype_name(own == DType::any_float ? DType::float32 : own);
  const std::string state = dump_json(
      {{"quant_type", "nf4"}, {"blocksize", kBlock}, {"dtype", dtype}, {"shape", plain->shape}});
  weight.settings = std::make_shared<const Json>(Json{{kMethodKey, "bitsandbytes"},
                                                      {"load_in_4bit", true},
                                                      {"bnb_4bit_quant_type", "nf4"},
                                                      {"bnb_4bit_use_double_quant", false},
                                                      {"bnb_4bit_compute_dtype", dtype}});
  weight.parts = {{"*", blank(graph, {divide_up(count, 2), 1}, DType::uint8)},
                  {"*.absmax", blank(graph, {divide_up(count, kBlock)}, DType::float32)},
                  {"*.quant_map", graph.literal<float>(kQuantiles, DType::float32)},
                  {"*.quant_state.bitsandbytes__nf4", graph.literal<char>(state, DType::uint8)}};
}

template <DType block_type>
void sketch_blocks(Graph& graph, Expr plain, int64_t /*group_size*/, StoredWeight& weight) {
  weight.settings = std::make_shared<const Json>(Json::object());
  weight.parts = {{"*", blank(graph, plain->shape, block_type)}};
}

}  // namespace

const std::vector<Preset>& all_presets() {
  static const std::vector<Preset> table = {
      {"fp8", "fp8", sketch_by_row<DType::float8_e4m3fn>},
      {"fp8-block", "fp8", sketch_fp8_block},
      {"int8", "int8", sketch_by_row<DType::int8>},
      {"int4", "compressed-tensors", sketch_int4, 128},
      {"nf4", "bitsandbytes' 4 bits", sketch_nf4},
      {"q8_0", "GGUF", sketch_blocks<DType::q8_0>},
      {"q4_0", "GGUF", sketch_blocks<DType::q4_0>},
  };
  return table;
}

StoredWeight sketch_weight(Graph& graph, const Preset& preset, const std::string& name, Expr plain,
                           int64_t group_size) {
  StoredWeight weight{
      &*std::ranges::find(all_schemes(), preset.scheme, &Scheme::name), name, {}, {}};
  preset.sketch(graph, plain, group_size, weight);
  weight.is_new = true;
  weight.form = weight.scheme->read(graph, weight);
  return weight;
}

}  // namespace regraft
