#include <algorithm>

#include "engine/core/text.h"
#include "rules/follow/context.h"

namespace regraft {
namespace {

using Segments = std::vector<std::string>;

std::string first_segments(const Segments& segments, size_t count) {
  std::string path;
  for (size_t i = 0; i < count; ++i) path += segments[i] + '.';
  return path;
}

// The number of segments of the new name that stand for the first `count` of the old one.
size_t aligned_count(const Segments& old, const Segments& fresh, size_t count) {
  const auto start = static_cast<size_t>(std::ranges::mismatch(old, fresh).in1 - old.begin());
  const auto end = static_cast<size_t>(
      std::mismatch(old.rbegin(), old.rend(), fresh.rbegin(), fresh.rend()).first - old.rbegin());
  if (count > start && old.size() - count <= end) return fresh.size() - (old.size() - count);
  return std::min(count, fresh.size() - 1);
}

}  // namespace

WeightIndex::WeightIndex(const std::vector<SourceTensor>& origins) : origins_(origins) {
  for (int i = 0; i < std::ssize(origins); ++i) {
    if (!origins[i].node) continue;
    if (origins[i].value) shapes_.insert(origins[i].value->shape);
    by_name_[0].emplace(origins[i].name, i);
    by_name_[1].emplace(unwrapped(origins[i].name), i);
  }
}

std::optional<int> WeightIndex::find(const NameMatches& matches, const std::string& name) const {
  if (!name.starts_with(matches.prefix)) return std::nullopt;
  const std::string rest = name.substr(matches.prefix.size());
  const auto& by_name = by_name_[matches.ignores_wrappers ? 1 : 0];
  const auto found =
      by_name.find(matches.hidden + (matches.ignores_wrappers ? unwrapped(rest) : rest));
  return found == by_name.end() ? std::nullopt : std::optional(found->second);
}

bool WeightIndex::match_all(NameMatches& matches, const Names& names) const {
  return std::ranges::all_of(names, [&](const auto& each) {
    const auto& [name, shape] = each;
    if (!name.starts_with(matches.prefix)) return true;
    const std::optional<int> index = find(matches, name);
    const Expr value = index ? origins_[*index].value : nullptr;
    return value && (!shape || *shape == value->shape) &&
           matches.names.emplace(*index, name).second;
  });
}

std::optional<NameMatches> WeightIndex::match(const Names& names) const {
  if (names.empty()) return std::nullopt;
  const auto length = [](const auto& each) { return each.first.size(); };
  const std::string& sample = std::ranges::max_element(names, {}, length)->first;
  const Segments segments = split(sample, '.');
  for (const bool ignores_wrappers : {false, true}) {
    NameMatches plain{"", "", ignores_wrappers};
    if (match_all(plain, names)) return plain;
  }
  for (const bool ignores_wrappers : {false, true}) {
    for (size_t count = 1; count < segments.size(); ++count) {
      NameMatches prefixed{first_segments(segments, count), "", ignores_wrappers};
      if (match_all(prefixed, names)) return prefixed;
    }
    // The entry may be of a submodule, as long as only one fits.
    const std::string end = '.' + (ignores_wrappers ? unwrapped(sample) : sample);
    std::optional<NameMatches> only;
    for (const auto& [name, index] : by_name_[ignores_wrappers ? 1 : 0]) {
      if (!name.ends_with(end)) continue;
      NameMatches inner{"", name.substr(0, name.size() - end.size() + 1), ignores_wrappers};
      if (match_all(inner, names) && std::exchange(only, std::move(inner))) return std::nullopt;
    }
    if (only) return only;
  }
  return std::nullopt;
}

std::vector<std::string> EntrySpelling::segments_of(const std::string& name) const {
  return split(matches_.ignores_wrappers ? unwrapped(name) : name, '.');
}

EntrySpelling::EntrySpelling(const NameMatches& matches, const MigratedWeights& result)
    : matches_(matches) {
  for (const Tensor& tensor : result.tensors) {
    for (const int origin : tensor.lineage.origin_list()) {
      const auto spelt = matches.names.find(origin);
      if (spelt == matches.names.end()) continue;
      const Segments old = segments_of(result.origins[origin].name);
      const Segments fresh = segments_of(tensor.name);
      auto count = static_cast<size_t>(std::ranges::count(matches.hidden, '.'));
      const auto new_path = [&] { return first_segments(fresh, aligned_count(old, fresh, count)); };
      hidden_.insert(new_path());
      if (!matches.ignores_wrappers) continue;
      std::string run;
      for (const std::string& segment :
           split(module_of(spelt->second.substr(matches.prefix.size())), '.')) {
        run = is_wrapper(segment) ? run + segment + '.' : "";
        if (run.empty()) ++count;
        if (!run.empty()) wrappers_[new_path()] = run;
      }
    }
  }
}

std::optional<std::string> EntrySpelling::operator()(const std::string& name) const {
  std::optional<std::string> spelt;
  std::string path;
  for (const std::string& segment : segments_of(name)) {
    if (hidden_.contains(path) || (path.empty() && matches_.hidden.empty()))
      spelt = matches_.prefix;
    const auto wrappers = wrappers_.find(path);
    if (spelt) *spelt += (wrappers == wrappers_.end() ? "" : wrappers->second) + segment + '.';
    path += segment + '.';
  }
  if (spelt) spelt->pop_back();
  return spelt;
}

}  // namespace regraft
