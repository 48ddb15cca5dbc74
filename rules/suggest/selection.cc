#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "rules/suggest/names.h"

namespace regraft::suggest {
namespace {

constexpr size_t kMostWindowSegments = 12;

// The starts and the ends of a name, with none, all or all but one of their numbers left open.
std::vector<Window> windows_of(const Name& name) {
  std::vector<Window> windows;
  const auto add = [&](const Window& exact) {
    Window open = exact;
    for (Segment& segment : open.segments) std::ranges::fill(segment.numbers, kAnyNumber);
    windows.push_back(open);
    size_t numbered = 0;
    for (size_t i = 0; i < exact.segments.size(); ++i) {
      if (exact.segments[i].numbers.empty()) continue;
      windows.emplace_back(open).segments[i] = exact.segments[i];
      ++numbered;
    }
    if (numbered > 1) windows.push_back(exact);
  };
  for (size_t size = 1; size < name.size() && size <= kMostWindowSegments; ++size) {
    add(Window::of(name, 0, size));
    add(Window::of(name, name.size() - size, name.size()));
  }
  if (name.size() <= kMostWindowSegments) add(Window::of(name, 0, name.size()));
  windows.push_back(Window::of(name, 0, name.size()));
  return windows;
}

// Cheap to make, and equal only for equal windows.
std::string window_key(const Window& window) {
  std::string key = {window.at_start ? '^' : ' ', window.at_end ? '$' : ' '};
  for (const Segment& segment : window.segments) key += segment_text(segment) + '.';
  return key;
}

// Windows that differ in one segment become one pattern, with a choice there.
std::vector<std::string> joined_patterns(const std::vector<Window>& windows) {
  const auto around = [](const Window& window, size_t place, const std::string& filling) {
    std::vector<std::string> parts;
    for (const Segment& segment : window.segments) parts.push_back(segments_regex({&segment, 1}));
    parts[place] = filling;
    return window.regex_around(fmt::format("{}", fmt::join(parts, R"(\.)")));
  };
  std::map<std::string, std::vector<size_t>> alike;
  for (size_t i = 0; i < windows.size(); ++i) {
    for (size_t place = 0; place < std::min(windows[i].segments.size(), kMostWindowSegments);
         ++place) {
      alike[around(windows[i], place, "()")].push_back(i);
    }
  }
  std::vector<std::string> patterns;
  std::vector<bool> done(windows.size());
  for (size_t i = 0; i < windows.size(); ++i) {
    if (done[i]) continue;
    std::vector<size_t> best = {i};
    size_t best_place = 0;
    for (size_t place = 0; place < std::min(windows[i].segments.size(), kMostWindowSegments);
         ++place) {
      std::vector<size_t>& group = alike[around(windows[i], place, "()")];
      std::erase_if(group, [&](size_t member) { return done[member]; });
      if (group.size() <= best.size()) continue;
      best = group;
      best_place = place;
    }
    std::vector<std::string> choices;
    for (const size_t member : best) {
      choices.push_back(segments_regex({&windows[member].segments[best_place], 1}));
      done[member] = true;
    }
    patterns.push_back(
        around(windows[i], best_place,
               best.size() == 1 ? choices[0] : fmt::format("({})", fmt::join(choices, "|"))));
  }
  return patterns;
}

}  // namespace

std::vector<std::string> selecting_patterns(const std::vector<Name>& chosen,
                                            const std::vector<Name>& others) {
  // Each window that matches none of the others, with the chosen names that it matches.
  std::unordered_map<std::string, std::vector<size_t>> matches;
  for (size_t i = 0; i < chosen.size(); ++i) {
    for (const Window& window : windows_of(chosen[i])) {
      std::vector<size_t>& names = matches[window_key(window)];
      if (names.empty() || names.back() != i) names.push_back(i);
    }
  }
  for (const Name& name : others) {
    for (const Window& window : windows_of(name)) matches.erase(window_key(window));
    if (const std::optional<Name> numbered = with_text_digits_as_numbers(name)) {
      for (const Window& window : windows_of(*numbered)) matches.erase(window_key(window));
    }
  }

  std::vector<Window> cover;
  std::vector<bool> covered(chosen.size());
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (covered[i]) continue;
    Window best = Window::of(chosen[i], 0, chosen[i].size());
    const std::vector<size_t>* most = nullptr;
    for (const Window& window : windows_of(chosen[i])) {
      const auto found = matches.find(window_key(window));
      if (found == matches.end() || (most && found->second.size() <= most->size())) continue;
      best = window;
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
