#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace regraft {

// Expands {a,b}, {0..11}, {00..11}, {0..10..2} and {a..e} as a shell does. A backslash before a
// brace, a comma or a backslash makes it text. Empty, at once, if the result would be more than
// `most` names or `most_bytes`, or if braces are nested past the limit.
std::optional<std::vector<std::string>> expand_braces(std::string_view pattern, int64_t most,
                                                      int64_t most_bytes);

// How many names that would be, without making them. Infinite if braces nest past the limit.
double count_expansions(std::string_view pattern);

}  // namespace regraft
