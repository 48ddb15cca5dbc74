#include "rules/suggest/families.h"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace regraft::suggest {
namespace {

constexpr size_t kMaxSiblings = 8;
constexpr size_t kSiblingDepth = 3;  // Parts differ in one of their last segments.

// Returns the numbers that it replaced.
std::vector<int64_t> insert_wildcards(Name& name, std::span<const size_t> which) {
  std::vector<int64_t> replaced;
  size_t index = 0;
  for (Segment& segment : name) {
    for (int64_t& number : segment.numbers) {
      if (std::ranges::count(which, index++) == 0) continue;
      replaced.push_back(number);
      number = kAnyNumber;
    }
  }
  return replaced;
}

bool has_wildcard(const Segment& segment) {
  return std::ranges::count(segment.numbers, kAnyNumber) > 0;
}

Words pattern_words(std::span<const Segment> segments) {
  std::string text;
  for (const Segment& segment : segments) {
    Segment shown = segment;
    if (has_wildcard(segment)) {
      std::erase(shown.skeleton, '.');
      shown.numbers.clear();
    }
    text += segment_text(shown) + '.';
  }
  return words_of(text);
}

void analyze_pattern(Family& family) {
  std::span<const Segment> name = family.pattern;
  family.module = segments_regex(name.first(name.size() - 1));
  family.prefix = segments_regex({name.begin(), std::ranges::find_if(name, has_wildcard)});
  family.role = leaf_role(name.back().skeleton);
  if (!family.role.empty()) name = name.first(name.size() - 1);
  family.words = pattern_words(name);
  family.suffix_words =
      pattern_words({std::find_if(name.rbegin(), name.rend(), has_wildcard).base(), name.end()});
}

void add_subsets(std::vector<Family*> siblings, std::vector<std::vector<Family*>>& sets) {
  if (siblings.size() > kMaxSiblings) return;
  std::ranges::stable_sort(siblings, {},
                           [](const Family* one) { return fusion_order(one->words); });
  for (size_t a = 0; a < siblings.size(); ++a) {
    for (size_t b = a + 1; b < siblings.size(); ++b) {
      if (siblings[a]->indices != siblings[b]->indices) continue;
      sets.push_back({siblings[a], siblings[b]});
      for (size_t c = b + 1; c < siblings.size(); ++c) {
        if (siblings[a]->indices != siblings[c]->indices) continue;
        sets.push_back({siblings[a], siblings[b], siblings[c]});
      }
    }
  }
}

}  // namespace

std::vector<Family> families_of(Model& model, size_t max_wildcards) {
  std::vector<Family> families;
  std::vector<std::map<std::vector<int64_t>, TensorRecord*>> members;
  std::unordered_map<std::string, size_t> numbers;
  for (TensorRecord& tensor : model.tensors) {
    if (!tensor.is_available) continue;
    Name pattern = tensor.name;
    const auto which =
        std::span(tensor.varying).first(std::min(tensor.varying.size(), max_wildcards));
    std::vector<int64_t> indices = insert_wildcards(pattern, which);
    const auto [entry, is_new] = numbers.try_emplace(segments_regex(pattern), families.size());
    if (is_new) {
      families.push_back({std::move(pattern)});
      members.emplace_back();
    }
    members[entry->second].emplace(std::move(indices), &tensor);
  }

  std::map<std::pair<int64_t, std::string_view>, std::vector<Family*>> alike;
  for (size_t i = 0; i < families.size(); ++i) {
    Family& family = families[i];
    for (const auto& [indices, tensor] : members[i]) {
      family.indices.push_back(indices);
      family.members.push_back(tensor);
    }
    analyze_pattern(family);
    alike[{family.elements(), family.role}].push_back(&family);
  }
  for (const auto& [key, group] : alike) {
    for (size_t i = 0; i < group.size(); ++i) {
      group[i]->position = (static_cast<double>(i) + 0.5) / static_cast<double>(group.size());
    }
  }
  return families;
}

std::vector<std::vector<Family*>> sibling_sets(std::vector<Family>& families) {
  std::map<std::string, std::vector<Family*>> siblings;
  for (Family& family : families) {
    const std::span<const Segment> name = family.pattern;
    for (size_t i = name.size() - std::min(name.size(), kSiblingDepth); i < name.size(); ++i) {
      // A weight is not fused with its bias.
      if (has_wildcard(name[i]) || (i + 1 == name.size() && !family.role.empty())) continue;
      siblings[segments_regex(name.first(i)) + "()" + segments_regex(name.subspan(i + 1))]
          .push_back(&family);
    }
  }
  std::vector<std::vector<Family*>> sets;
  for (auto& [key, group] : siblings) add_subsets(std::move(group), sets);
  return sets;
}

}  // namespace regraft::suggest
