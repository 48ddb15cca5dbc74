#include "rules/quantized/recognize.h"

#include <re2/re2.h>

#include <algorithm>
#include <unordered_map>

namespace regraft {
namespace {

// bitsandbytes may store its bytes as a column of floats.
bool may_be_codes(Expr value) {
  if (!value || value->dtype == DType::int64) return false;
  return !is_floating(value->dtype) || is_float8(value->dtype) ||
         (value->shape.size() == 2 && value->shape[1] == 1);
}

size_t leaf_start(std::string_view name) { return name.find_last_of(".:") + 1; }

// The inverse of name_of_part.
std::optional<std::string> weight_of_part(std::string_view name, std::string_view role) {
  if (role.starts_with('*')) {
    if (!name.ends_with(role.substr(1))) return std::nullopt;
    return std::string(name.substr(0, name.size() + 1 - role.size()));
  }
  if (name.substr(leaf_start(name)) != role) return std::nullopt;
  return std::string(name.substr(0, leaf_start(name))) + "weight";
}

// A tensor in a quantized layer that sounds like a part of it, but has no role, changes the
// meaning of the others: AWQ's pre_quant_scale does, and so does weight_g_idx.
void note_unknown_parts(const std::vector<NamedValue>& tensors, const std::vector<bool>& is_taken,
                        std::vector<FoundWeight>& found) {
  static const RE2 suspects("^weight_|scal|zero|quant|idx|perm|smooth");
  std::unordered_map<std::string_view, StoredWeight*> by_name;
  for (FoundWeight& each : found) {
    if (!each.weight.scheme->scales.empty()) by_name.emplace(each.weight.name, &each.weight);
  }
  for (size_t i = 0; !by_name.empty() && i < tensors.size(); ++i) {
    const auto& [name, value] = tensors[i];
    if (is_taken[i] || !value) continue;
    const size_t leaf = leaf_start(name);
    const auto owner = by_name.find(std::string(name.substr(0, leaf)) + "weight");
    if (owner != by_name.end() && RE2::PartialMatch(std::string(name.substr(leaf)), suspects) &&
        !is_run_time_scale(name, value->shape))
      owner->second->problem =
          std::string(name) + " has no place in " + std::string(owner->second->scheme->name);
  }
}

}  // namespace

const std::vector<LayerExtra>& layer_extras() {
  using Kind = op::Elementwise::Kind;
  static const std::vector<LayerExtra> extras = {{"input_scale", Kind::maximum},
                                                 {"scale_input", Kind::maximum},
                                                 {"qscale_act", Kind::maximum},
                                                 {"activation_scale", Kind::maximum},
                                                 {"output_scale", Kind::maximum},
                                                 {"input_global_scale", Kind::minimum},
                                                 {"input_zero_point"},
                                                 {"output_zero_point"},
                                                 {"comfy_quant"},
                                                 {"weight_format"}};
  return extras;
}

std::vector<FoundWeight> find_quantized(
    const std::vector<NamedValue>& tensors,
    const std::function<LayerSettings(size_t, const std::string&)>& settings_of) {
  std::vector<FoundWeight> found;
  if (std::ranges::none_of(tensors, may_be_codes, &NamedValue::value)) return found;
  std::unordered_map<std::string_view, size_t> by_name(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].value) by_name.emplace(tensors[i].name, i);
  }
  std::vector<bool> is_taken(tensors.size());
  const auto recognize = [&](size_t codes, const Scheme& scheme) {
    const std::optional<std::string> name = weight_of_part(tensors[codes].name, scheme.codes);
    if (!name) return false;
    FoundWeight each{{&scheme, *name, {}, {}}};
    const auto add = [&](std::string_view role) {
      const auto part = by_name.find(name_of_part(*name, role).value_or(""));
      if (part == by_name.end()) return false;
      each.weight.parts.emplace(role, tensors[part->second].value);
      return each.positions.emplace(role, part->second).second;
    };
    if (!scheme.scales.empty() && std::ranges::none_of(scheme.scales, add)) return false;
    if (scheme.scales.empty() && !is_block_type(tensors[codes].value->dtype)) return false;
    each.weight.settings = settings_of(codes, *name);
    if (scheme.recognizes && !scheme.recognizes(tensors[codes].value, *each.weight.settings))
      return false;
    add(scheme.codes);
    std::ranges::for_each(scheme.others, add);
    for (const LayerExtra& extra :
         scheme.scales.empty() ? std::vector<LayerExtra>() : layer_extras())
      add(extra.role);
    for (const auto& [role, position] : each.positions) is_taken[position] = true;
    found.push_back(std::move(each));
    return true;
  };
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!may_be_codes(tensors[i].value)) continue;
    for (const Scheme& scheme : all_schemes()) {
      if (recognize(i, scheme)) break;
    }
  }
  note_unknown_parts(tensors, is_taken, found);
  return found;
}

bool is_name_of_a_part(std::string_view name) {
  static const RE2 names(
      R"((^|[.:])(qweight|qzeros|SCB|scale_weight|W_q|weight[._](packed|scale|scale_inv|scale_2|global_scale|zero_point|absmax|quant_state\..*))$|_scale_inv$|\.(act|act_fn|gelu_impl)\.scales$)");
  return RE2::PartialMatch(std::string(name), names);
}

bool is_run_time_scale(std::string_view name, const Shape& shape) {
  static const RE2 activations(
      R"((\.input|[._]activation)_scale(_ub)?$|_proj_input_scale$|(^|\.)scaled_fp8$)");
  // Some attention layers have parameters of these names, which are vectors.
  static const RE2 attention(R"(\.([qkv]|kv|prob)_(scale|zero_point)$)");
  return RE2::PartialMatch(std::string(name), activations) ||
         (RE2::PartialMatch(std::string(name), attention) && (shape.empty() || shape.back() == 1));
}

}  // namespace regraft
