#include "rules/apply/parameters.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "engine/checkpoint/weights.h"
#include "engine/conventions/pytorch.h"
#include "engine/plan/substitute.h"
#include "engine/plan/trace.h"

namespace regraft {
namespace {

bool may_be_parameter(std::string_view name, Expr value, bool is_buffer) {
  if (!value || is_buffer || is_buffer_name(name) || is_extra_state(name)) return false;
  return is_floating(value->dtype) || kind_of(value->dtype) == DTypeKind::complex;
}

WeightChanges::Kind change_of_value(const Tensor& tensor, const SourceTensor& origin) {
  using Kind = WeightChanges::Kind;
  if (!tensor.value || !origin.value) return Kind::none;
  if (without_casts(tensor.value) == origin.value)
    return origin.is_average ? Kind::values : Kind::none;
  if (tensor.value->shape != origin.value->shape) return Kind::layout;
  // A value that is new altogether has not moved.
  const bool has_moved = !stays_in_place(tensor.value, origin.value) &&
                         std::ranges::count(reads_of(tensor.value), origin.value) > 0;
  return has_moved ? Kind::layout : Kind::values;
}

}  // namespace

bool may_be_parameter(const Tensor& tensor) {
  return may_be_parameter(tensor.name, tensor.value, tensor.buffer);
}

Parameters::Parameters(const MigratedWeights& result) {
  const std::optional<std::vector<size_t>> guess = guess_model_order(result);
  is_order_guessed = guess || result.order == MigratedWeights::Order::guessed;
  // Only the target may know that something is a buffer.
  std::unordered_set<Expr> passed_over;
  std::unordered_set<uint64_t> listed;
  for (size_t i = 0; i < result.tensors.size(); ++i) {
    const Tensor& tensor = result.tensors[guess ? (*guess)[i] : i];
    const std::vector<int>& origins = tensor.lineage.origin_list();
    if (tensor.buffer && origins.size() == 1) passed_over.insert(result.origins[origins[0]].value);
    if (may_be_parameter(tensor) && listed.insert(tensor.tie()).second) after.push_back(&tensor);
  }
  for (const SourceTensor& origin : result.origins) {
    if (origin.node && may_be_parameter(origin.name, origin.value, origin.buffer) &&
        passed_over.insert(origin.value).second) {
      before.push_back(&origin);
    }
  }
}

WeightChanges::WeightChanges(const MigratedWeights& result, const Parameters& parameters)
    : by_origin(result.origins.size(), Kind::dropped),
      is_renamed(result.origins.size()),
      is_relisted(result.origins.size()) {
  std::unordered_map<std::string_view, int> by_name;
  for (int i = 0; i < std::ssize(result.origins); ++i) {
    if (!result.origins[i].is_input) by_name.emplace(result.origins[i].name, i);
  }
  // A tensor that nothing of the source went into takes the place of the one that had its name.
  const auto origins_of = [&](const Tensor& tensor) {
    std::vector<int> origins = tensor.lineage.origin_list();
    std::erase_if(origins, [&](int i) { return result.origins[i].is_input; });
    const auto same = by_name.find(tensor.name);
    if (same == by_name.end()) return origins;
    // So does one that other tensors only scale or shift, as when a batch norm is folded.
    const bool stays = std::ranges::count(origins, same->second) > 0 && origins.size() > 1 &&
                       change_of_value(tensor, result.origins[same->second]) != Kind::layout;
    return origins.empty() || stays ? std::vector{same->second} : origins;
  };
  names = by_name.size() != result.tensors.size();
  if (!result.drops.empty()) span = result.drops.front().span;
  for (const Tensor& tensor : result.tensors) {
    const std::vector<int> origins = origins_of(tensor);
    names |= origins.empty();
    adds |= origins.empty() && may_be_parameter(tensor);
    for (const int index : origins) {
      const SourceTensor& origin = result.origins[index];
      const bool has_new_name = origin.name != tensor.name;
      const Kind kind =
          std::max(change_of_value(tensor, origin), has_new_name ? Kind::renamed : Kind::none);
      by_origin[index] =
          by_origin[index] == Kind::dropped ? kind : std::max(by_origin[index], kind);
      is_renamed[index] = is_renamed[index] || has_new_name;
      names |= has_new_name;
      shapes |= !has_new_name && kind == Kind::layout && tensor.value->shape != origin.value->shape;
      if (kind != Kind::none && !span.file) span = tensor.last_span();
    }
  }
  for (const auto& [name, index] : by_name) of_any = std::max(of_any, by_origin[index]);

  std::unordered_map<Expr, const SourceTensor*> listed;
  for (const SourceTensor* old : parameters.before) listed.emplace(old->value, old);
  for (const Tensor* fresh : parameters.after) {
    const SourceTensor* origin = result.origin_of(*fresh);
    const auto old = origin ? listed.find(origin->value) : listed.end();
    if (old != listed.end() && old->second != origin && old->second->name != fresh->name)
      is_relisted[old->second - result.origins.data()] = true;
  }

  if (parameters.before.size() != parameters.after.size()) {
    parameter_order = fmt::format("there were {} parameters, and now there are {}",
                                  parameters.before.size(), parameters.after.size());
  }
  for (size_t i = 0; parameter_order.empty() && i < parameters.after.size(); ++i) {
    const SourceTensor& old = *parameters.before[i];
    const Tensor& fresh = *parameters.after[i];
    const auto is_old = [&](int index) { return result.origins[index].value == old.value; };
    if (std::ranges::any_of(origins_of(fresh), is_old)) continue;
    parameter_order = fresh.name == old.name
                          ? fresh.name + " gets the values of another parameter"
                          : fmt::format("{} takes the place of {}", fresh.name, old.name);
    if (fresh.last_span().file) span = fresh.last_span();
  }
}

}  // namespace regraft
