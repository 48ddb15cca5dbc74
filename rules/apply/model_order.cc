#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "engine/core/text.h"
#include "rules/apply/apply.h"

namespace regraft {
namespace {

using Names = std::vector<std::string_view>;

// A module lists its own tensors, and then each child's. Siblings keep the order of `names`, but
// those that are numbers may be sorted, as a ModuleList has them.
std::vector<size_t> in_module_order(const Names& names, bool sorts_numbers) {
  std::unordered_map<std::string, size_t> first_seen;
  std::vector<std::vector<std::tuple<bool, size_t, int64_t>>> keys(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    const std::vector<std::string> segments = split(names[i], '.');
    std::string path;
    for (const std::string& segment : segments) {
      const std::optional<int64_t> number = sorts_numbers ? parse_digits(segment) : std::nullopt;
      const size_t rank = first_seen.try_emplace(path + (number ? "0" : segment), i).first->second;
      keys[i].emplace_back(&segment != &segments.back(), rank, number.value_or(0));
      path += segment + '.';
    }
  }
  std::vector<size_t> order(names.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) -> const auto& { return keys[i]; });
  return order;
}

std::vector<std::string> numbers_in(std::string_view name) {
  std::vector<std::string> segments = split(name, '.');
  std::erase_if(segments, [](const std::string& segment) { return !parse_digits(segment); });
  return segments;
}

// Whether a parameter is new, or is made of several, or several are made of one.
bool is_restructured(const MigratedWeights& result) {
  std::unordered_set<uint64_t> listed;
  std::unordered_set<Expr> used;
  for (const Tensor& tensor : result.tensors) {
    if (!may_be_parameter(tensor) || !listed.insert(tensor.tie()).second) continue;
    const SourceTensor* first = result.origin_of(tensor);
    if (!first || !used.insert(first->value).second) return true;
    for (const int index : tensor.lineage.origin_list()) {
      const SourceTensor& other = result.origins[index];
      if (other.node && other.value != first->value && other.name != tensor.name &&
          first->name != tensor.name) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace

std::optional<std::vector<size_t>> guess_model_order(const MigratedWeights& result) {
  using Order = MigratedWeights::Order;
  if (result.order == Order::known || result.order == Order::guessed) return std::nullopt;
  Names old_names;
  std::unordered_map<std::string_view, size_t> old_places;
  for (const SourceTensor& origin : result.origins) {
    if (origin.node) old_places.emplace(old_names.emplace_back(origin.name), old_places.size());
  }
  // Names that the old model has too keep their old order, whichever tensors they now hold.
  std::vector<size_t> order(result.tensors.size());
  std::iota(order.begin(), order.end(), 0);
  if (result.order == Order::lost) {
    std::ranges::stable_sort(order, {},
                             [&](size_t i) { return result.origin_of(result.tensors[i]); });
  }
  std::vector<size_t> known;
  bool is_renumbered = false;
  for (size_t i = 0; i < order.size(); ++i) {
    const Tensor& tensor = result.tensors[order[i]];
    const SourceTensor* origin = result.origin_of(tensor);
    if (old_places.contains(tensor.name)) known.push_back(i);
    is_renumbered =
        is_renumbered || !origin ||
        (origin->name != tensor.name && numbers_in(origin->name) != numbers_in(tensor.name));
  }
  std::vector<size_t> by_old_place;
  for (const size_t i : known) by_old_place.push_back(order[i]);
  std::ranges::sort(by_old_place, {}, [&](size_t i) { return old_places[result.tensors[i].name]; });
  for (size_t i = 0; i < known.size(); ++i) order[known[i]] = by_old_place[i];

  const bool is_guess = is_restructured(result);
  // A source that is not in a module's order itself was not made by one, so leave it so.
  if (is_guess || is_renumbered || std::ranges::is_sorted(in_module_order(old_names, false))) {
    Names names;
    for (const size_t i : order) names.push_back(result.tensors[i].name);
    const std::vector<size_t> before = std::exchange(order, {});
    for (const size_t i : in_module_order(names, is_renumbered)) order.push_back(before[i]);
  }
  std::vector<size_t> parameters = order;
  std::erase_if(parameters, [&](size_t i) { return !may_be_parameter(result.tensors[i]); });
  if (!is_guess && std::ranges::is_sorted(parameters)) return std::nullopt;
  return order;
}

void put_in_model_order(MigratedWeights& result) {
  const std::optional<std::vector<size_t>> order = guess_model_order(result);
  if (!order || result.order == MigratedWeights::Order::lost) return;
  std::vector<Tensor> tensors = std::exchange(result.tensors, {});
  for (const size_t index : *order) result.tensors.push_back(std::move(tensors[index]));
  result.order = MigratedWeights::Order::guessed;
}

}  // namespace regraft
