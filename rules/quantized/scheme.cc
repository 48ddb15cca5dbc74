#include "rules/quantized/scheme.h"

#include <fmt/format.h>

#include <algorithm>

#include "rules/syntax/operand.h"
#include "rules/syntax/reject.h"

namespace regraft {

const std::vector<Scheme>& all_schemes() {
  static const std::vector<Scheme> table = [] {
    std::vector<Scheme> all;
    for (const auto family : {gguf_schemes, bitsandbytes_schemes, scaled_schemes, awq_schemes,
                              gptq_schemes, compressed_tensors_schemes, fp4_schemes, mlx_schemes})
      std::ranges::move(family(), std::back_inserter(all));
    return all;
  }();
  return table;
}

Expr StoredWeight::find(std::string_view role) const {
  const auto found = parts.find(role);
  return found == parts.end() ? nullptr : found->second;
}

Expr StoredWeight::part(std::string_view role) const {
  if (!find(role)) refuse_quantized("there is no " + name_of_part(name, role).value());
  return find(role);
}

std::string_view StoredWeight::scale_role() const {
  const auto found = std::ranges::find_if(scheme->scales, [&](auto role) { return find(role); });
  return found == scheme->scales.end() ? "" : *found;
}

void StoredWeight::read(Graph& graph) {
  if (!problem.empty()) return;
  Diagnostics refusal;
  attempt(refusal, [&] {
    const std::string method = quantization_method(*settings);
    if (!scheme->methods.empty() && std::ranges::count(scheme->methods, method) == 0) {
      refuse_quantized(
          method.empty()
              ? fmt::format("it looks like {}, and no quantization_config says how to read it",
                            scheme->name)
              : fmt::format("its quant_method, {}, is not known with such tensors", method));
    }
    const auto is_empty = [](const auto& part) { return element_count(part.second->shape) == 0; };
    if (std::ranges::any_of(parts, is_empty)) refuse_quantized("one of its tensors is empty");
    form = scheme->read(graph, *this);
  });
  if (!refusal.empty()) problem = refusal[0].message;
}

std::string layer_name(std::string_view weight) {
  constexpr std::string_view kEnding = ".weight";
  return std::string(weight.ends_with(kEnding) ? weight.substr(0, weight.size() - kEnding.size())
                                               : weight);
}

std::optional<std::string> name_of_part(std::string_view weight, std::string_view role) {
  if (role.starts_with('*')) return std::string(weight).append(role.substr(1));
  const size_t leaf = weight.find_last_of(".:") + 1;
  if (weight.substr(leaf) != "weight") return std::nullopt;
  return std::string(weight.substr(0, leaf)).append(role);
}

void refuse_quantized(std::string message, std::string help) {
  reject(std::move(message), std::move(help), {}, Code::quantized);
}

void check_whole_groups(int64_t size, int64_t group_size) {
  if (group_size == kWholeAxis || size % group_size == 0) return;
  refuse_quantized(
      fmt::format("its scheme needs a multiple of {} where it has {}", group_size, size),
      "choose a size that fits, or leave it plain with `except`");
}

int64_t whole_setting(const Json& settings, const char* key, int64_t least, int64_t most) {
  const Json value = settings.value(key, Json());
  if (!value.is_number_integer() || value < least || value > most)
    refuse_quantized(fmt::format("its {} is {}, which is not known", key, quote(value)));
  return value.get<int64_t>();
}

int64_t group_setting(const Json& settings) {
  if (settings.value("group_size", Json()) == -1) return kWholeAxis;
  return whole_setting(settings, "group_size", 1, INT32_MAX);
}

Expr checked_part(const StoredWeight& weight, std::string_view role, DType dtype,
                  const Shape& shape) {
  const Expr part = weight.part(role);
  if (dtypes_agree(part->dtype, dtype) && part->shape == shape) return part;
  refuse_quantized(fmt::format("{} is {} {}, where {} needs {} {}",
                               name_of_part(weight.name, role).value(), dtype_name(part->dtype),
                               shape_text(part->shape), weight.scheme->name, dtype_name(dtype),
                               shape_text(shape)));
}

Expr checked_codes(const StoredWeight& weight, DType dtype) {
  constexpr int64_t kMostPerElement = 32;
  const Shape& shape = weight.codes()->shape;
  if (shape.size() < 2 || shape.size() > kMaxRank / 2 ||
      element_count(shape) > kMaxElements / kMostPerElement)
    refuse_quantized("its codes are no matrix");
  return checked_part(weight, weight.scheme->codes, dtype, shape);
}

Expr unpack_rows(Graph& graph, Expr packed, op::Repack::Fields fields, int64_t count) {
  return graph.transpose(graph.unpack(graph.transpose(packed), fields, count));
}

Expr pack_rows(Graph& graph, Expr codes, op::Repack::Fields fields) {
  return graph.transpose(graph.pack(graph.transpose(codes), fields, DType::int32));
}

Expr read_scale(Graph& graph, Expr stored) {
  if (stored->dtype == DType::uint8) return graph.pack(stored, {}, DType::float8_e8m0fnu);
  if (!is_floating(stored->dtype))
    refuse_quantized(fmt::format("its scales are {}", dtype_name(stored->dtype)));
  return stored;
}

Expr write_like(Graph& graph, const Field& field, const StoredWeight& like, std::string_view role) {
  const Expr old = like.part(role);
  Shape shape = field.value->shape;
  const Expr value =
      old->dtype == DType::uint8 ? graph.unpack(field.value, {}, shape.back()) : field.value;
  for (size_t rank = like.form.value().shape.size();
       rank > old->shape.size() && !shape.empty() && shape.back() == 1; --rank)
    shape.pop_back();
  return graph.reshape(value, shape);
}

}  // namespace regraft
