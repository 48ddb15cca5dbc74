#include "rules/apply/migrated_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/plan/substitute.h"

namespace regraft {

std::vector<SourceTensor> origins_of(const std::vector<SourcePart>& parts, Graph& graph) {
  std::vector<SourceTensor> origins;
  for (const SourcePart& part : parts) {
    const bool is_main = &part == parts.data();
    if (is_main) origins.reserve(part.loaded.weights.items.size());
    for (const Weight& weight : part.loaded.weights.items) {
      // Values that are no tensors live in their file's tree, and only the first is carried.
      if (!weight.tensor && !is_main) continue;
      origins.push_back({part.prefix + weight.name,
                         weight.tensor ? part.loaded.read(graph, *weight.tensor) : nullptr,
                         is_main ? std::optional(weight.value) : std::nullopt, weight.buffer,
                         part.is_input, part.is_average});
    }
    if (origins.size() > kMaxTensors) {
      throw BadInput(fmt::format("the sources hold more than {} tensors", kMaxTensors));
    }
  }
  return origins;
}

Tensor untouched(const SourceTensor& origin, int index) {
  return {.name = origin.name,
          .value = origin.value,
          .extra = origin.value ? std::nullopt : origin.node,
          .identity = static_cast<uint64_t>(origin.value ? origin.value->id : 0),
          .buffer = origin.buffer,
          .lineage = lineage_of(index)};
}

const SourceTensor* MigratedWeights::origin_of(const Tensor& tensor) const {
  for (const int index : tensor.lineage.origin_list()) {
    if (origins[index].node) return &origins[index];
  }
  return nullptr;
}

std::vector<Signature> signatures_of(const MigratedWeights& result) {
  std::vector<Signature> signatures;
  for (const Tensor& tensor : result.tensors) {
    if (tensor.value)
      signatures.push_back({tensor.name, {tensor.value->dtype, tensor.value->shape}, tensor.tie()});
  }
  return signatures;
}

bool changes_anything(const MigratedWeights& result) {
  const auto is_kept = [&](const Tensor& tensor) {
    const std::vector<int>& origins = tensor.lineage.origin_list();
    return origins.size() == 1 && tensor.name == result.origins[origins[0]].name &&
           tensor.value == result.origins[origins[0]].value &&
           !result.origins[origins[0]].is_average;
  };
  return result.tensors.size() != result.origins.size() ||
         !std::ranges::all_of(result.tensors, is_kept);
}

Provenance::Provenance(const MigratedWeights& result) : result_(result) {
  by_value_.reserve(result.origins.size());
  for (int i = 0; i < std::ssize(result.origins); ++i) {
    const Expr value = result.origins[i].value;
    by_value_.emplace(value, i);
    has_empty_origins_ = has_empty_origins_ || (value && element_count(value->shape) == 0);
  }
}

std::vector<int> Provenance::origins_in(const Tensor& tensor) const {
  const std::vector<int>& candidates = tensor.lineage.origin_list();
  if (!tensor.value || tensor.failed || candidates.empty()) return candidates;
  if (candidates.size() == 1 && result_.origins[candidates[0]].value == tensor.value)
    return candidates;
  // The shape that a scheme writes beside its codes stands for the old one.
  if (tensor.part_of && tensor.role == Role::other && is<op::Fill>(tensor.value)) return candidates;
  std::vector<int> found;
  for (const Expr read : reads_of(tensor.value)) {
    const auto known = std::ssize(found);
    for (auto [each, end] = by_value_.equal_range(read); each != end; ++each) {
      if (tensor.lineage.has_origin(each->second)) found.push_back(each->second);
    }
    std::sort(found.begin() + known, found.end());
  }
  // A join leaves an empty member out of the expression, yet loses nothing of it.
  for (size_t i = 0; has_empty_origins_ && candidates.size() > 1 && i < candidates.size(); ++i) {
    const Expr value = result_.origins[candidates[i]].value;
    if (value && element_count(value->shape) == 0 &&
        std::ranges::count(found, candidates[i]) == 0) {
      found.push_back(candidates[i]);
    }
  }
  return found;
}

std::optional<DType> commonest_dtype(const std::vector<Expr>& values, bool (*counts)(Expr)) {
  std::map<DType, double> elements;
  for (const Expr value : values) {
    if (counts(value)) elements[value->dtype] += static_cast<double>(element_count(value->shape));
  }
  if (elements.empty()) return std::nullopt;
  return std::ranges::max_element(elements, {}, [](const auto& each) { return each.second; })
      ->first;
}

std::optional<DType> commonest_float(const std::vector<Expr>& values) {
  return commonest_dtype(
      values, [](Expr value) { return is_floating(value->dtype) && !is_float8(value->dtype); });
}

}  // namespace regraft
