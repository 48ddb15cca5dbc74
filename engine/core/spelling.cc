#include <algorithm>
#include <bitset>
#include <limits>
#include <numeric>

#include "engine/core/text.h"

namespace regraft {
namespace {

constexpr size_t kShortlist = 128;
constexpr size_t kComparedBytes = 256;

// Insertions, deletions, substitutions and swaps of neighbours. Gives up at `enough`.
size_t edit_distance(std::string_view a, std::string_view b, size_t enough) {
  while (!a.empty() && !b.empty() && a.front() == b.front()) {
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  while (!a.empty() && !b.empty() && a.back() == b.back()) {
    a.remove_suffix(1);
    b.remove_suffix(1);
  }
  if (a.size() < b.size()) std::swap(a, b);
  if (a.size() - b.size() >= enough) return enough;
  if (a.size() > kComparedBytes) return a.size();

  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> above(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(above.begin(), above.end(), size_t{0});
  for (size_t i = 1; i <= a.size(); ++i) {
    size_t least = row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substituted = above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min(std::min(above[j], row[j - 1]) + 1, substituted);
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
      least = std::min(least, row[j]);
    }
    if (least >= enough) return enough;
    older.swap(above);
    above.swap(row);
  }
  return above.back();
}

// An edit changes few of a name's triples of letters, so these rank names cheaply.
std::bitset<512> letter_triples(std::string_view name) {
  std::bitset<512> triples;
  uint32_t window = 0;
  for (const char c : name.substr(0, kComparedBytes)) {
    window = (window << 8 | static_cast<uint8_t>(c)) & 0xffffff;
    triples.set(window * 2654435761U >> 23);
  }
  return triples;
}

// Indices of the likeliest candidates, in their order.
std::vector<size_t> shortlist(std::string_view name, std::span<const std::string> candidates) {
  std::vector<size_t> indices(candidates.size());
  std::iota(indices.begin(), indices.end(), size_t{0});
  if (indices.size() <= kShortlist) return indices;

  const std::bitset<512> wanted = letter_triples(name);
  std::vector<size_t> unlikeness;
  unlikeness.reserve(candidates.size());
  for (const std::string& candidate : candidates) {
    unlikeness.push_back((wanted ^ letter_triples(candidate)).count());
  }
  std::ranges::nth_element(indices, indices.begin() + kShortlist, {},
                           [&](size_t i) { return std::pair(unlikeness[i], i); });
  indices.resize(kShortlist);
  std::ranges::sort(indices);
  return indices;
}

}  // namespace

std::optional<std::string> nearest(std::string_view name, std::span<const std::string> candidates) {
  std::optional<std::string> best;
  size_t fewest = std::numeric_limits<size_t>::max();
  for (const size_t i : shortlist(name, candidates)) {
    const size_t edits = edit_distance(name, candidates[i], fewest);
    if (edits >= fewest) continue;
    fewest = edits;
    best = candidates[i];
  }
  return best;
}

std::string spelling_help(std::string_view word, std::span<const std::string> candidates) {
  const std::string lower = lower_case(word);
  const std::optional<std::string> best = nearest(lower, candidates);
  if (!best) return {};
  const size_t too_far = 2 + word.size() / 4;
  if (edit_distance(lower, lower_case(*best), too_far) < too_far) {
    return "did you mean " + *best + "?";
  }
  return "expected one of: " + list_text(candidates, 50);
}

}  // namespace regraft
