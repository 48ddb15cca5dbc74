#include "rules/suggest/model.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <unordered_map>

#include "engine/compare/elements.h"
#include "engine/core/text.h"
#include "rules/suggest/words.h"

namespace regraft::suggest {
namespace {

constexpr int64_t kMaxFusedParts = 3;

void analyze_names(std::vector<TensorRecord>& tensors) {
  std::unordered_map<std::string, std::vector<TensorRecord*>> by_skeleton;
  std::unordered_map<std::string, std::vector<TensorRecord*>> by_module;
  for (TensorRecord& tensor : tensors) {
    by_skeleton[skeleton_of(tensor.name)].push_back(&tensor);
    // Tensors at the top level have no module in common.
    const size_t depth = std::max<size_t>(tensor.name.size() - 1, 1);
    by_module[name_text(std::span(tensor.name).first(depth))].push_back(&tensor);
  }
  for (const auto& [skeleton, members] : by_skeleton) {
    const std::vector<int64_t> first = numbers_of(members[0]->name);
    std::set<size_t> varying;
    for (const TensorRecord* member : members) {
      const std::vector<int64_t> numbers = numbers_of(member->name);
      for (size_t i = 0; i < first.size(); ++i) {
        if (numbers[i] != first[i]) varying.insert(i);
      }
    }
    for (TensorRecord* member : members) member->varying.assign(varying.begin(), varying.end());
  }
  for (const auto& [module, members] : by_module) {
    int64_t largest = 0;
    for (const TensorRecord* member : members)
      largest = std::max(largest, element_count(member->shape));
    for (TensorRecord* member : members) member->module_elements = largest;
  }
}

// The last segment that is only a number, and is neither the first nor the last of the name.
std::optional<size_t> stack_segment_index(const Name& name) {
  for (size_t i = name.size() - 1; i-- > 1;) {
    if (name[i].skeleton == ".") return i;
  }
  return std::nullopt;
}

// Stacks the tensors by the number in `stack_segment`. Empty if any stack would be ragged.
std::vector<TensorRecord> stacks_of(const std::vector<const TensorRecord*>& tensors,
                                    size_t stack_segment) {
  std::vector<TensorRecord> stacks;
  std::unordered_map<std::string, size_t> numbers;
  std::vector<std::map<int64_t, const TensorRecord*>> layers;
  for (const TensorRecord* tensor : tensors) {
    Name name = tensor->name;
    name.erase(name.begin() + static_cast<ptrdiff_t>(stack_segment));
    const auto [entry, is_new] = numbers.try_emplace(name_text(name), stacks.size());
    if (is_new) {
      stacks.push_back({std::move(name), tensor->dtype, tensor->shape});
      layers.emplace_back();
    }
    layers[entry->second][tensor->name[stack_segment].numbers[0]] = tensor;
  }
  const auto count = std::ssize(layers[0]);
  for (size_t i = 0; i < stacks.size(); ++i) {
    if (count < 2 || std::ssize(layers[i]) != count) return {};
    for (const auto& [index, tensor] : layers[i]) {
      if (index >= count || tensor->shape != stacks[i].shape || tensor->dtype != stacks[i].dtype)
        return {};
      stacks[i].weights.push_back(tensor->weights[0]);
    }
    stacks[i].shape.insert(stacks[i].shape.begin(), count);
  }
  return stacks;
}

// Whether `other` holds the largest of these stacks, alone or fused, and not its layers.
bool is_stacked_in(const Model& other, const std::vector<TensorRecord>& stacks) {
  const TensorRecord& largest = *std::ranges::max_element(
      stacks, {}, [](const TensorRecord& tensor) { return element_count(tensor.shape); });
  const int64_t elements = element_count(largest.shape);
  int64_t layers = 0;
  bool has_stack = false;
  for (const TensorRecord& tensor : other.tensors) {
    const int64_t count = element_count(tensor.shape);
    if (count == elements / largest.shape[0]) ++layers;
    has_stack = has_stack || (elements > 0 && tensor.shape.size() == largest.shape.size() &&
                              tensor.shape[0] == largest.shape[0] && count % elements == 0 &&
                              count / elements <= kMaxFusedParts);
  }
  const auto like_largest = std::ranges::count(stacks, largest.shape, &TensorRecord::shape);
  return has_stack && layers < like_largest * largest.shape[0];
}

}  // namespace

std::optional<double> Model::value_at(const TensorRecord& tensor, Shape index) const {
  if (kind_of(tensor.dtype) == DTypeKind::packed) return std::nullopt;
  const Weight* weight = tensor.weights[tensor.is_stack() ? index[0] : 0];
  if (tensor.is_stack()) index.erase(index.begin());
  std::array<std::byte, 16> bytes{};
  source.read(*weight->tensor, {index, Shape(index.size(), 1)}, bytes.data());
  double value = 0;
  widen_elements<double>(tensor.dtype, bytes.data(), {&value, 1});
  return value;
}

std::string_view vector_role(const TensorRecord& tensor) {
  if (tensor.shape.size() != 1) return {};
  const std::string& leaf = tensor.name.back().skeleton;
  std::string_view role = leaf_role(leaf);
  for (const std::string& word : split(leaf, '_')) {
    if (role.empty()) role = leaf_role(word);
  }
  return role;
}

bool roles_agree(const TensorRecord& a, const TensorRecord& b) {
  return vector_role(a).empty() || vector_role(b).empty() || vector_role(a) == vector_role(b);
}

Model make_model(WeightsView view, const std::vector<std::string>& names) {
  Model model{view.source};
  std::set<TensorId> seen;
  for (size_t i = 0; i < names.size(); ++i) {
    const Weight& weight = view.weights.items[i];
    if (!weight.tensor) continue;
    const TensorInfo& info = view.source.checkpoint().tensors[*weight.tensor];
    model.tensors.push_back({parse_name(names[i]), info.dtype, info.shape, {&weight}});
    model.tensors.back().is_alias = !seen.insert(*weight.tensor).second;
  }
  analyze_names(model.tensors);
  return model;
}

void stack_to_match(Model& model, const Model& other) {
  std::map<std::string, std::vector<const TensorRecord*>> by_start;
  for (const TensorRecord& tensor : model.tensors) {
    if (const std::optional<size_t> stack_segment = stack_segment_index(tensor.name)) {
      by_start[skeleton_of(std::span(tensor.name).first(*stack_segment))].push_back(&tensor);
    }
  }
  std::map<const TensorRecord*, std::vector<TensorRecord>> replacements;
  for (const auto& [key, members] : by_start) {
    const size_t stack_segment = *stack_segment_index(members[0]->name);
    std::vector<TensorRecord> stacks = stacks_of(members, stack_segment);
    if (stacks.empty() || !is_stacked_in(other, stacks)) continue;
    NameMatcher start = NameMatcher::of(members[0]->name, 0, stack_segment);
    for (Segment& segment : start.segments) std::ranges::fill(segment.numbers, kAnyNumber);
    // One rule has to select them all, and nothing else.
    const auto is_under = [&](const TensorRecord& tensor) {
      return start.matches_at(tensor.name, 0);
    };
    if (std::ranges::count_if(model.tensors, is_under) != std::ssize(members)) continue;
    model.stacks.push_back(start.segments);
    for (const TensorRecord* member : members) replacements[member] = {};
    replacements[members[0]] = std::move(stacks);
  }
  if (replacements.empty()) return;
  std::vector<TensorRecord> tensors;
  for (const TensorRecord& tensor : model.tensors) {
    const auto found = replacements.find(&tensor);
    if (found == replacements.end()) {
      tensors.push_back(tensor);
    } else {
      tensors.insert(tensors.end(), found->second.begin(), found->second.end());
    }
  }
  model.tensors = std::move(tensors);
  analyze_names(model.tensors);
}

}  // namespace regraft::suggest
