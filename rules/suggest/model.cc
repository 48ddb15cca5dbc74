#include "rules/suggest/model.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <unordered_map>

#include "engine/compare/elements.h"

namespace regraft::suggest {
namespace {

constexpr int64_t kMostFusedParts = 3;

void study_names(std::vector<Item>& items) {
  std::unordered_map<std::string, std::vector<Item*>> by_skeleton;
  std::unordered_map<std::string, std::vector<Item*>> by_module;
  for (Item& item : items) {
    by_skeleton[skeleton_of(item.name)].push_back(&item);
    // Tensors at the top level have no module in common.
    const size_t depth = std::max<size_t>(item.name.size() - 1, 1);
    by_module[name_text(std::span(item.name).first(depth))].push_back(&item);
  }
  for (const auto& [skeleton, members] : by_skeleton) {
    const std::vector<int64_t> first = numbers_of(members[0]->name);
    std::set<size_t> varying;
    for (const Item* member : members) {
      const std::vector<int64_t> numbers = numbers_of(member->name);
      for (size_t i = 0; i < first.size(); ++i) {
        if (numbers[i] != first[i]) varying.insert(i);
      }
    }
    for (Item* member : members) member->varying.assign(varying.begin(), varying.end());
  }
  for (const auto& [module, members] : by_module) {
    int64_t largest = 0;
    for (const Item* member : members) largest = std::max(largest, element_count(member->shape));
    for (Item* member : members) member->module_elements = largest;
  }
}

// The last segment that is only a number, and has others on both sides.
std::optional<size_t> counter_of(const Name& name) {
  for (size_t i = name.size() - 1; i-- > 1;) {
    if (name[i].skeleton == ".") return i;
  }
  return std::nullopt;
}

// The stacks that some items, whose counters are all at `counter`, would make. Empty if one of them
// is ragged.
std::vector<Item> stacks_of(const std::vector<const Item*>& items, size_t counter) {
  std::vector<Item> stacks;
  std::unordered_map<std::string, size_t> numbers;
  std::vector<std::map<int64_t, const Item*>> layers;
  for (const Item* item : items) {
    Name name = item->name;
    name.erase(name.begin() + static_cast<ptrdiff_t>(counter));
    const auto [entry, is_new] = numbers.try_emplace(name_text(name), stacks.size());
    if (is_new) {
      stacks.push_back({std::move(name), item->dtype, item->shape});
      layers.emplace_back();
    }
    layers[entry->second][item->name[counter].numbers[0]] = item;
  }
  const auto count = std::ssize(layers[0]);
  for (size_t i = 0; i < stacks.size(); ++i) {
    if (count < 2 || std::ssize(layers[i]) != count) return {};
    for (const auto& [index, item] : layers[i]) {
      if (index >= count || item->shape != stacks[i].shape || item->dtype != stacks[i].dtype)
        return {};
      stacks[i].weights.push_back(item->weights[0]);
    }
    stacks[i].shape.insert(stacks[i].shape.begin(), count);
  }
  return stacks;
}

// Whether `other` holds the largest of these stacks, alone or fused, and not its layers.
bool is_stacked_in(const Model& other, const std::vector<Item>& stacks) {
  const Item& largest = *std::ranges::max_element(
      stacks, {}, [](const Item& item) { return element_count(item.shape); });
  const int64_t elements = element_count(largest.shape);
  int64_t layers = 0;
  bool has_stack = false;
  for (const Item& item : other.items) {
    const int64_t count = element_count(item.shape);
    if (count == elements / largest.shape[0]) ++layers;
    has_stack = has_stack || (elements > 0 && item.shape.size() == largest.shape.size() &&
                              item.shape[0] == largest.shape[0] && count % elements == 0 &&
                              count / elements <= kMostFusedParts);
  }
  const auto like_largest = std::ranges::count(stacks, largest.shape, &Item::shape);
  return has_stack && layers < like_largest * largest.shape[0];
}

}  // namespace

std::optional<double> Model::value_at(const Item& item, Shape index) const {
  if (kind_of(item.dtype) == DTypeKind::packed) return std::nullopt;
  const Weight* weight = item.weights[item.is_stack() ? index[0] : 0];
  if (item.is_stack()) index.erase(index.begin());
  std::array<std::byte, 16> bytes{};
  source.read(*weight->tensor, {index, Shape(index.size(), 1)}, bytes.data());
  double value = 0;
  widen_elements<double>(item.dtype, bytes.data(), {&value, 1});
  return value;
}

Model model_of(WeightsView view, const std::vector<std::string>& names) {
  Model model{view.source};
  for (size_t i = 0; i < names.size(); ++i) {
    const Weight& weight = view.weights.items[i];
    if (!weight.tensor) continue;
    const TensorInfo& info = view.source.checkpoint().tensors[*weight.tensor];
    model.items.push_back({parse_name(names[i]), info.dtype, info.shape, {&weight}});
  }
  study_names(model.items);
  return model;
}

void stack_like(Model& model, const Model& other) {
  std::map<std::string, std::vector<const Item*>> by_start;
  for (const Item& item : model.items) {
    if (const std::optional<size_t> counter = counter_of(item.name)) {
      by_start[skeleton_of(std::span(item.name).first(*counter))].push_back(&item);
    }
  }
  std::map<const Item*, std::vector<Item>> replacements;
  for (const auto& [key, members] : by_start) {
    const size_t counter = *counter_of(members[0]->name);
    std::vector<Item> stacks = stacks_of(members, counter);
    if (stacks.empty() || !is_stacked_in(other, stacks)) continue;
    Window start = Window::of(members[0]->name, 0, counter);
    for (Segment& segment : start.segments) std::ranges::fill(segment.numbers, kAnyNumber);
    // One rule has to select them all, and nothing else.
    const auto is_under = [&](const Item& item) { return start.matches_at(item.name, 0); };
    if (std::ranges::count_if(model.items, is_under) != std::ssize(members)) continue;
    model.stacks.push_back(start.segments);
    for (const Item* member : members) replacements[member] = {};
    replacements[members[0]] = std::move(stacks);
  }
  if (replacements.empty()) return;
  std::vector<Item> items;
  for (const Item& item : model.items) {
    const auto found = replacements.find(&item);
    if (found == replacements.end()) {
      items.push_back(item);
    } else {
      items.insert(items.end(), found->second.begin(), found->second.end());
    }
  }
  model.items = std::move(items);
  study_names(model.items);
}

}  // namespace regraft::suggest
