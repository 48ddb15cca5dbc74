#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace regraft {

// Names on the two sides of an arrow, as patterns whose braces expand as in a shell.
struct NamePair {
  size_t kind = 0;  // Only pairs of one kind fold.
  std::string left;
  std::string right;
  int64_t count = 1;  // Added up as pairs fold.
};

enum class Folding : uint8_t {
  numbers,
  numbers_and_words,
  in_order,  // The same, but numbers keep their order, as the members of a join must.
  exact,     // In order, and only neighbours fold, so that the patterns expand in the names' order.
};

// A printable pattern that expands to just this name.
std::string name_pattern(std::string_view name);

// Repeatedly merges pairs that differ in one field on each side, and keeps their order. The result
// expands to exactly the given names, and the nth choices on the two sides belong together.
std::vector<NamePair> fold_pairs(std::vector<NamePair> pairs, Folding folding);

// "blocks.{0..11}.{q,k,v}.weight, head.bias", or past `max_patterns` patterns, "... and 7 more".
std::string folded_names(const std::vector<std::string>& names, size_t max_patterns,
                         Folding folding = Folding::numbers_and_words);

}  // namespace regraft
