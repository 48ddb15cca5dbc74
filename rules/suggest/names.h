#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace regraft::suggest {

// What stands between two dots of a name.
struct Segment {
  std::string skeleton;  // With a dot in the place of each number.
  std::vector<int64_t> numbers;
  bool operator==(const Segment&) const = default;
};
using Name = std::vector<Segment>;

Name parse_name(std::string_view text);
std::string segment_text(const Segment& segment);
std::string name_text(std::span<const Segment> name);
// `\d+` also matches digits that are kept as text, such as "07". This makes numbers of them, and is
// empty if there are none.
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

// A run of whole segments to look for. One that is not at an end needs a neighbour on that side.
struct NameMatcher {
  Name segments;  // Numbers may be kAnyNumber.
  bool at_start = false;
  bool at_end = false;

  static NameMatcher of(const Name& name, size_t begin, size_t end);
  bool matches_at(const Name& name, size_t position) const;
  // The places at which it matches.
  std::vector<size_t> find(const Name& name) const;
  // Puts the anchors or the neighbours' dots around a pattern of its segments.
  std::string regex_around(std::string_view inner) const;
  // What replaces a match of that pattern with `inner`.
  std::string template_around(std::string_view inner) const;
};

// With `\d+` for each kAnyNumber.
std::string segments_regex(std::span<const Segment> segments);

// A few short patterns that together match the chosen names, and none of the others.
std::vector<std::string> selecting_patterns(const std::vector<Name>& chosen,
                                            const std::vector<Name>& others);

}  // namespace regraft::suggest
