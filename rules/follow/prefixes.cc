#include <algorithm>

#include "engine/conventions/pytorch.h"
#include "rules/follow/optimizer.h"

namespace regraft {
namespace {

// What is left of two names once the segments that they end in alike are taken off.
Prefixes differing_starts(std::string_view entry, std::string_view weight) {
  const auto last_segment = [](std::string_view name) {
    return name.substr(name.rfind('.', name.size() - 2) + 1);
  };
  while (!entry.empty() && !weight.empty() && last_segment(entry) == last_segment(weight)) {
    const size_t length = last_segment(entry).size();
    entry.remove_suffix(length);
    weight.remove_suffix(length);
  }
  return {std::string(entry), std::string(weight)};
}

std::string with_prefix(const std::string& name, const std::string& old, const std::string& fresh) {
  return fresh + (name.starts_with(old) ? name.substr(old.size()) : name);
}

}  // namespace

std::string Prefixes::to_weights(const std::string& name) const {
  return with_prefix(name, entry, weights);
}

std::string Prefixes::to_entry(const std::string& name) const {
  return with_prefix(name, weights, entry);
}

std::optional<Prefixes> match_names(const std::vector<std::string>& names,
                                    const std::vector<SourceTensor>& weights,
                                    const std::function<bool(size_t, const SourceTensor&)>& fits) {
  constexpr size_t kMaxCandidates = 16;
  if (names.empty()) return std::nullopt;
  std::unordered_map<std::string_view, const SourceTensor*> by_name;
  std::vector<Prefixes> candidates = {{}};
  const std::string& sample = *std::ranges::max_element(names, {}, &std::string::size);
  for (const SourceTensor& weight : weights) {
    if (!weight.node || !weight.value) continue;
    by_name.emplace(weight.name, &weight);
    Prefixes starts = differing_starts(sample + ".", weight.name + ".");
    const bool shares_an_end = starts.entry.size() <= sample.size();
    if (shares_an_end && (unwrapped(starts.entry).empty() || unwrapped(starts.weights).empty()) &&
        candidates.size() < kMaxCandidates) {
      candidates.push_back(std::move(starts));
    }
  }
  for (const Prefixes& prefixes : candidates) {
    size_t matched = 0;
    for (; matched < names.size() && names[matched].starts_with(prefixes.entry); ++matched) {
      const auto found = by_name.find(prefixes.to_weights(names[matched]));
      if (found == by_name.end() || !fits(matched, *found->second)) break;
    }
    if (matched == names.size()) return prefixes;
  }
  return std::nullopt;
}

}  // namespace regraft
