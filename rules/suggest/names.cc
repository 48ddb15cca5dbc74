#include "rules/suggest/names.h"

#include <algorithm>

#include "engine/core/text.h"

namespace regraft::suggest {
namespace {

constexpr size_t kMaxDigits = 9;

Segment parse_segment(std::string_view text) {
  Segment segment;
  while (!text.empty()) {
    const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
    const std::string_view part = text.substr(0, std::max<size_t>(digits, 1));
    // Arithmetic would lose the padding of "007", so that stays text.
    if (digits == 1 || (digits > 1 && digits <= kMaxDigits && text[0] != '0')) {
      segment.skeleton += '.';
      segment.numbers.push_back(std::stoll(std::string(part)));
    } else {
      segment.skeleton += part;
    }
    text.remove_prefix(part.size());
  }
  return segment;
}

bool segment_matches(const Segment& pattern, const Segment& segment) {
  return pattern.skeleton == segment.skeleton &&
         std::ranges::equal(pattern.numbers, segment.numbers, [](int64_t wanted, int64_t found) {
           return wanted == kAnyNumber || wanted == found;
         });
}

}  // namespace

Name parse_name(std::string_view text) {
  Name name;
  for (const std::string& part : split(text, '.')) name.push_back(parse_segment(part));
  return name;
}

std::string segment_text(const Segment& segment) {
  std::string text;
  auto number = segment.numbers.begin();
  for (const char c : segment.skeleton)
    text += c == '.' ? std::to_string(*number++) : std::string(1, c);
  return text;
}

std::string name_text(std::span<const Segment> name) {
  std::string text;
  for (const Segment& segment : name) {
    text += (&segment == name.data() ? "" : ".") + segment_text(segment);
  }
  return text;
}

std::optional<Name> with_text_digits_as_numbers(const Name& name) {
  const auto has_digits = [](const Segment& one) {
    return std::ranges::any_of(one.skeleton, is_digit);
  };
  if (std::ranges::none_of(name, has_digits)) return std::nullopt;
  Name result;
  for (const Segment& segment : name) {
    Segment& converted = result.emplace_back();
    auto number = segment.numbers.begin();
    char previous = 0;
    for (const char c : segment.skeleton) {
      if (!is_digit(c) || !is_digit(previous)) {
        converted.skeleton += is_digit(c) ? '.' : c;
        if (c == '.' || is_digit(c)) converted.numbers.push_back(c == '.' ? *number++ : INT64_MAX);
      }
      previous = c;
    }
  }
  return result;
}

std::string skeleton_of(std::span<const Segment> name) {
  std::string key;
  // The length prefix keeps keys distinct, whatever the segments hold.
  for (const Segment& segment : name) {
    key.append(std::to_string(segment.skeleton.size())).append(":").append(segment.skeleton);
  }
  return key;
}

std::vector<int64_t> numbers_of(std::span<const Segment> name) {
  std::vector<int64_t> numbers;
  for (const Segment& segment : name) {
    numbers.insert(numbers.end(), segment.numbers.begin(), segment.numbers.end());
  }
  return numbers;
}

std::string fill_numbers(std::span<const Segment> segments, std::span<const std::string> numbers,
                         std::string (*escape)(std::string_view)) {
  std::string text;
  auto number = numbers.begin();
  for (const Segment& segment : segments) {
    if (&segment != segments.data()) text += escape(".");
    const std::vector<std::string> parts = split(segment.skeleton, '.');
    text += escape(parts[0]);
    for (size_t i = 1; i < parts.size(); ++i) text += *number++ + escape(parts[i]);
  }
  return text;
}

std::string regex_literal(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (std::string_view(R"(\.^$|?*+()[]{})").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string template_literal(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped.append(c == '$' || c == '\\' ? 2 : 1, c);
  return escaped;
}

std::string segments_regex(std::span<const Segment> segments) {
  std::vector<std::string> numbers;
  for (const int64_t number : numbers_of(segments)) {
    numbers.push_back(number == kAnyNumber ? R"(\d+)" : std::to_string(number));
  }
  return fill_numbers(segments, numbers, regex_literal);
}

NameMatcher NameMatcher::of(const Name& name, size_t begin, size_t end) {
  const auto run = std::span(name).subspan(begin, end - begin);
  return {{run.begin(), run.end()}, begin == 0, end == name.size()};
}

bool NameMatcher::matches_at(const Name& name, size_t position) const {
  const size_t end = position + segments.size();
  return end <= name.size() && at_start == (position == 0) && at_end == (end == name.size()) &&
         std::ranges::equal(segments, std::span(name).subspan(position, segments.size()),
                            segment_matches);
}

std::vector<size_t> NameMatcher::find(const Name& name) const {
  std::vector<size_t> places;
  for (size_t position = 0; position + segments.size() <= name.size(); ++position) {
    if (matches_at(name, position)) places.push_back(position);
    if (at_start) break;
  }
  return places;
}

std::string NameMatcher::regex_around(std::string_view inner) const {
  if (segments.empty()) return at_start ? "^" : "$";
  return (at_start ? "^" : R"(\.)") + std::string(inner) + (at_end ? "$" : R"(\.)");
}

std::string NameMatcher::template_around(std::string_view inner) const {
  if (inner.empty()) return at_start || at_end ? "" : ".";
  return (at_start ? "" : ".") + std::string(inner) + (at_end ? "" : ".");
}

}  // namespace regraft::suggest
