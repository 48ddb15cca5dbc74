#include "rules/apply/parameters.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "engine/conventions/pytorch.h"
#include "engine/plan/substitute.h"
#include "engine/plan/trace.h"

namespace regraft {
namespace {

bool may_be_parameter(std::string_view name, Expr value, bool is_buffer) {
  if (!value || is_buffer || is_buffer_name(name)) return false;
  return is_floating(value->dtype) || kind_of(value->dtype) == DTypeKind::complex;
}

// A value that is new altogether has not moved.
bool has_moved(const Tensor& tensor, const SourceTensor& origin) {
  if (!tensor.value || !origin.value || tensor.value == origin.value) return false;
  if (tensor.value->shape != origin.value->shape) return true;
  return !stays_in_place(tensor.value, origin.value) &&
         std::ranges::count(reads_of(tensor.value), origin.value) > 0;
}

}  // namespace

Parameters::Parameters(const MigratedWeights& result) {
  // Only the target may know that something is a buffer.
  std::unordered_set<Expr> passed_over;
  std::unordered_set<uint64_t> listed;
  for (const size_t index : result.model_order) {
    const Tensor& tensor = result.tensors[index];
    const std::vector<int>& origins = tensor.lineage.origin_list();
    if (tensor.buffer && origins.size() == 1) passed_over.insert(result.origins[origins[0]].value);
    if (may_be_parameter(tensor.name, tensor.value, tensor.buffer) &&
        listed.insert(tensor.tie()).second) {
      after.push_back(&tensor);
    }
  }
  for (const SourceTensor& origin : result.origins) {
    if (origin.node && may_be_parameter(origin.name, origin.value, origin.buffer) &&
        passed_over.insert(origin.value).second) {
      before.push_back(&origin);
    }
  }
}

WeightChanges::WeightChanges(const MigratedWeights& result, const Parameters& parameters) {
  std::unordered_map<std::string_view, const SourceTensor*> by_name;
  for (const SourceTensor& origin : result.origins) {
    if (origin.node) by_name.emplace(origin.name, &origin);
  }
  const auto is_from = [&](const Tensor& tensor, const SourceTensor& origin) {
    const auto has_its_value = [&](int each) { return result.origins[each].value == origin.value; };
    return tensor.lineage.origin_list().empty()
               ? tensor.name == origin.name
               : std::ranges::any_of(tensor.lineage.origin_list(), has_its_value);
  };
  names = by_name.size() != result.tensors.size();
  if (!result.drops.empty()) span = result.drops.front().span;
  for (const Tensor& tensor : result.tensors) {
    const auto old = by_name.find(tensor.name);
    const bool is_renamed = old == by_name.end() || !is_from(tensor, *old->second);
    const bool is_moved = !is_renamed && has_moved(tensor, *old->second);
    if ((is_renamed || is_moved) && !span.file) span = tensor.last_span();
    names |= is_renamed;
    layout |= is_moved;
    shapes |= is_moved && tensor.value->shape != old->second->value->shape;
  }
  if (parameters.before.size() != parameters.after.size()) {
    parameter_places = fmt::format("there were {} parameters, and now there are {}",
                                   parameters.before.size(), parameters.after.size());
  }
  for (size_t i = 0; parameter_places.empty() && i < parameters.after.size(); ++i) {
    const SourceTensor& old = *parameters.before[i];
    const Tensor& fresh = *parameters.after[i];
    parameter_names |= old.name != fresh.name;
    if (!is_from(fresh, old)) {
      parameter_places = fmt::format("{} takes the place of {}", fresh.name, old.name);
    } else if (has_moved(fresh, old)) {
      parameter_places = fmt::format("{} changes its shape or layout", old.name);
    }
    if (!parameter_places.empty() && fresh.last_span().file) span = fresh.last_span();
  }
}

}  // namespace regraft
