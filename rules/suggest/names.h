#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace regraft::suggest {

// The part of a name between two dots.
struct Segment {
  std::string skeleton;  // The text, with a dot in the place of each number.
  std::vector<int64_t> numbers;
  bool operator==(const Segment&) const = default;
};
using Name = std::vector<Segment>;

Name parse_name(std::string_view text);
std::string segment_text(const Segment& segment);
std::string name_text(std::span<const Segment> name);
// `\d+` also matches digits that are kept as text, such as "07". This turns them into numbers.
// Empty if the name has none.
std::optional<Name> with_text_digits_as_numbers(const Name& name);
// Equal for names that differ only in their numbers.
std::string skeleton_of(std::span<const Segment> name);
std::vector<int64_t> numbers_of(std::span<const Segment> name);

// The name with `numbers` in the place of its own numbers, and `escape` applied to the rest.
std::string fill_numbers(std::span<const Segment> segments, std::span<const std::string> numbers,
                         std::string (*escape)(std::string_view));
std::string regex_literal(std::string_view text);
std::string template_literal(std::string_view text);

inline constexpr int64_t kAnyNumber = -1;

// Consecutive segments to look for in a name. It matches at an end only if anchored to that end.
struct NameMatcher {
  Name segments;  // Numbers may be kAnyNumber.
  bool at_start = false;
  bool at_end = false;

  static NameMatcher of(const Name& name, size_t begin, size_t end);
  bool matches_at(const Name& name, size_t position) const;
  // The positions at which it matches.
  std::vector<size_t> find(const Name& name) const;
  // Surrounds a regex for the segments with anchors or dots.
  std::string regex_around(std::string_view inner) const;
  // The template that replaces a match of that regex with `inner`.
  std::string template_around(std::string_view inner) const;
};

// With `\d+` for each kAnyNumber.
std::string segments_regex(std::span<const Segment> segments);

// A few short patterns that together match the chosen names, and none of the others.
std::vector<std::string> selecting_patterns(const std::vector<Name>& chosen,
                                            const std::vector<Name>& others);

}  // namespace regraft::suggest
