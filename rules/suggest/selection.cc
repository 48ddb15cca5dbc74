#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "rules/suggest/names.h"

namespace regraft::suggest {
namespace {

constexpr size_t kMaxMatcherSegments = 12;

// The prefixes and suffixes of a name, with wildcards for none, all or all but one of the numbers.
std::vector<NameMatcher> matchers_for(const Name& name) {
  std::vector<NameMatcher> matchers;
  const auto add = [&](const NameMatcher& exact) {
    NameMatcher open = exact;
    for (Segment& segment : open.segments) std::ranges::fill(segment.numbers, kAnyNumber);
    matchers.push_back(open);
    size_t numbered = 0;
    for (size_t i = 0; i < exact.segments.size(); ++i) {
      if (exact.segments[i].numbers.empty()) continue;
      matchers.emplace_back(open).segments[i] = exact.segments[i];
      ++numbered;
    }
    if (numbered > 1) matchers.push_back(exact);
  };
  for (size_t size = 1; size < name.size() && size <= kMaxMatcherSegments; ++size) {
    add(NameMatcher::of(name, 0, size));
    add(NameMatcher::of(name, name.size() - size, name.size()));
  }
  if (name.size() <= kMaxMatcherSegments) add(NameMatcher::of(name, 0, name.size()));
  matchers.push_back(NameMatcher::of(name, 0, name.size()));
  return matchers;
}

// A cheap key that is equal only for equal matchers.
std::string matcher_key(const NameMatcher& matcher) {
  std::string key = {matcher.at_start ? '^' : ' ', matcher.at_end ? '$' : ' '};
  for (const Segment& segment : matcher.segments) key += segment_text(segment) + '.';
  return key;
}

// Matchers that differ in one segment become one pattern, with an alternation there.
std::vector<std::string> joined_patterns(const std::vector<NameMatcher>& matchers) {
  const auto around = [](const NameMatcher& matcher, size_t place, const std::string& filling) {
    std::vector<std::string> parts;
    for (const Segment& segment : matcher.segments) parts.push_back(segments_regex({&segment, 1}));
    parts[place] = filling;
    return matcher.regex_around(fmt::format("{}", fmt::join(parts, R"(\.)")));
  };
  std::map<std::string, std::vector<size_t>> alike;
  for (size_t i = 0; i < matchers.size(); ++i) {
    for (size_t place = 0; place < std::min(matchers[i].segments.size(), kMaxMatcherSegments);
         ++place) {
      alike[around(matchers[i], place, "()")].push_back(i);
    }
  }
  std::vector<std::string> patterns;
  std::vector<bool> done(matchers.size());
  for (size_t i = 0; i < matchers.size(); ++i) {
    if (done[i]) continue;
    std::vector<size_t> best = {i};
    size_t best_place = 0;
    for (size_t place = 0; place < std::min(matchers[i].segments.size(), kMaxMatcherSegments);
         ++place) {
      std::vector<size_t>& group = alike[around(matchers[i], place, "()")];
      std::erase_if(group, [&](size_t member) { return done[member]; });
      if (group.size() <= best.size()) continue;
      best = group;
      best_place = place;
    }
    std::vector<std::string> choices;
    for (const size_t member : best) {
      choices.push_back(segments_regex({&matchers[member].segments[best_place], 1}));
      done[member] = true;
    }
    patterns.push_back(
        around(matchers[i], best_place,
               best.size() == 1 ? choices[0] : fmt::format("({})", fmt::join(choices, "|"))));
  }
  return patterns;
}

}  // namespace

std::vector<std::string> selecting_patterns(const std::vector<Name>& chosen,
                                            const std::vector<Name>& others) {
  // Maps each matcher that matches none of the others to the chosen names that it matches.
  std::unordered_map<std::string, std::vector<size_t>> matches;
  for (size_t i = 0; i < chosen.size(); ++i) {
    for (const NameMatcher& matcher : matchers_for(chosen[i])) {
      std::vector<size_t>& names = matches[matcher_key(matcher)];
      if (names.empty() || names.back() != i) names.push_back(i);
    }
  }
  for (const Name& name : others) {
    for (const NameMatcher& matcher : matchers_for(name)) matches.erase(matcher_key(matcher));
    if (const std::optional<Name> numbered = with_text_digits_as_numbers(name)) {
      for (const NameMatcher& matcher : matchers_for(*numbered))
        matches.erase(matcher_key(matcher));
    }
  }

  std::vector<NameMatcher> cover;
  std::vector<bool> covered(chosen.size());
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (covered[i]) continue;
    NameMatcher best = NameMatcher::of(chosen[i], 0, chosen[i].size());
    const std::vector<size_t>* most = nullptr;
    for (const NameMatcher& matcher : matchers_for(chosen[i])) {
      const auto found = matches.find(matcher_key(matcher));
      if (found == matches.end() || (most && found->second.size() <= most->size())) continue;
      best = matcher;
      most = &found->second;
    }
    if (most != nullptr) {
      for (const size_t name : *most) covered[name] = true;
    }
    cover.push_back(std::move(best));
  }
  return joined_patterns(cover);
}

}  // namespace regraft::suggest
