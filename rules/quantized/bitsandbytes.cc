// bitsandbytes: 4 bits in blocks of the flattened weight, and 8 bits by row.

#include <algorithm>

#include "engine/checkpoint/boxes.h"
#include "rules/quantized/scheme.h"

namespace regraft {
namespace {

constexpr op::Repack::Fields kNibbles{4, op::Repack::Order::high_nibble_first};
constexpr const char* kNf4State = "*.quant_state.bitsandbytes__nf4";
constexpr const char* kFp4State = "*.quant_state.bitsandbytes__fp4";

const char* state_role(const StoredWeight& weight) {
  return weight.find(kFp4State) ? kFp4State : kNf4State;
}

Json quant_state(const StoredWeight& weight) {
  const auto text = known_content(weight.part(state_role(weight)));
  if (!text) refuse_quantized("its quant_state is changed, or is not in the description");
  const Json state = Json::parse(*text, nullptr, false);
  const Json shape = state.is_object() ? state.value("shape", Json()) : Json();
  if (!shape.is_array() ||
      !std::all_of(shape.begin(), shape.end(), std::mem_fn(&Json::is_number_unsigned)) ||
      !is_valid(shape.get<Shape>()))
    refuse_quantized("its quant_state gives no shape");
  return state;
}

// With double quantization, the scales are themselves quantized.
Expr read_absmax(Graph& graph, const StoredWeight& weight, const Json& state, int64_t count) {
  if (!weight.find("*.nested_absmax"))
    return checked_part(weight, "*.absmax", DType::any_float, {count});
  const int64_t block = whole_setting(state, "nested_blocksize", 1, INT32_MAX);
  const Json offset = state.value("nested_offset", Json());
  if (!offset.is_number()) refuse_quantized("its quant_state gives no nested_offset");
  const Expr table = checked_part(weight, "*.nested_quant_map", DType::any_float, {256});
  return decode(
      graph, {.shape = {count},
              .codes = each_element(checked_part(weight, "*.absmax", DType::uint8, {count})),
              .scale = {checked_part(weight, "*.nested_absmax", DType::any_float,
                                     {divide_up(count, block)}),
                        {block}},
              .offset = {graph.constant(offset.get<double>(), {1}, DType::float32), {kWholeAxis}},
              .table = graph.cast(table, DType::float32)});
}

Form read_4bit(Graph& graph, const StoredWeight& weight) {
  const Json state = quant_state(weight);
  const auto shape = state["shape"].get<Shape>();
  const int64_t count = element_count(shape);
  const int64_t block = whole_setting(state, "blocksize", 1, INT32_MAX);
  // bnb_4bit_quant_storage may give the bytes any dtype.
  const DType dtype = weight.codes()->dtype;
  const int64_t words = divide_up(count, 2 * size_bytes(dtype));
  const Expr packed = graph.reshape(checked_part(weight, "*", dtype, {words, 1}), {words});
  const Expr table = checked_part(weight, "*.quant_map", DType::any_float, {16});
  return {.shape = shape,
          .axes = Form::Axes::flat,
          .codes = each_element(graph.unpack(packed, kNibbles, count)),
          .scale = {read_absmax(graph, weight, state, divide_up(count, block)), {block}},
          .bits = 4,
          .table = graph.cast(table, DType::float32)};
}

// Doubly quantized scales are written out in float32, which keeps their values.
Parts write_4bit(Graph& graph, const Form& form, const StoredWeight& like) {
  Json state = quant_state(like);
  state["shape"] = form.shape;
  for (const char* key : {"nested_blocksize", "nested_dtype", "nested_offset"}) state.erase(key);
  const std::string text = dump_json(state);
  const Expr packed = graph.pack(form.codes.value, kNibbles, like.codes()->dtype);
  return {{"*", graph.reshape(packed, {packed->shape[0], 1})},
          {"*.absmax", form.scale.value},
          {"*.quant_map", form.table},
          {state_role(like), graph.literal<char>(text, DType::uint8)}};
}

Form read_8bit(Graph& graph, const StoredWeight& weight) {
  const Expr codes = checked_codes(weight, DType::int8);
  const Expr layout = weight.find("weight_format");
  if (const auto bytes = layout ? known_content(layout) : nullptr; bytes && bytes->front() != 0)
    refuse_quantized("its weight_format is a GPU's own order of the codes");
  const Shape block = blocks_of(codes->shape.size(), {kWholeAxis});
  const Expr scale = checked_part(weight, "SCB", DType::any_float,
                                  Shape(codes->shape.begin(), codes->shape.end() - 1));
  return {.shape = codes->shape,
          .codes = each_element(codes),
          .scale = {graph.reshape(scale, block_counts(codes->shape, block)), block},
          .unit = 1.0 / 127};
}

Parts write_8bit(Graph& graph, const Form& form, const StoredWeight& like) {
  return {{"*", form.codes.value}, {"SCB", write_like(graph, form.scale, like, "SCB")}};
}

}  // namespace

std::vector<Scheme> bitsandbytes_schemes() {
  return {
      {"bitsandbytes' 4 bits",
       "*",
       {"*.absmax"},
       {"*.quant_map", "*.nested_absmax", "*.nested_quant_map", kNf4State, kFp4State},
       {"", "bitsandbytes"},
       nullptr,
       read_4bit,
       write_4bit},
      {"bitsandbytes' int8",
       "*",
       {"SCB"},
       {},
       {"", "bitsandbytes"},
       nullptr,
       read_8bit,
       write_8bit},
  };
}

}  // namespace regraft
