#include <algorithm>
#include <bitset>
#include <limits>
#include <numeric>

#include "engine/core/text.h"

namespace regraft {
namespace {

constexpr size_t kShortlistSize = 128;
constexpr size_t kMaxComparedBytes = 256;

// Counts insertions, deletions, substitutions and swaps of neighbours. Stops early at `limit`.
size_t edit_distance(std::string_view a, std::string_view b, size_t limit) {
  while (!a.empty() && !b.empty() && a.front() == b.front()) {
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  while (!a.empty() && !b.empty() && a.back() == b.back()) {
    a.remove_suffix(1);
    b.remove_suffix(1);
  }
  if (a.size() < b.size()) std::swap(a, b);
  if (a.size() - b.size() >= limit) return limit;
  if (a.size() > kMaxComparedBytes) return a.size();

  std::vector<size_t> two_above(b.size() + 1);
  std::vector<size_t> above(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(above.begin(), above.end(), size_t{0});
  for (size_t i = 1; i <= a.size(); ++i) {
    size_t least = row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substituted = above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min(std::min(above[j], row[j - 1]) + 1, substituted);
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
      least = std::min(least, row[j]);
    }
    if (least >= limit) return limit;
    two_above.swap(above);
    above.swap(row);
  }
  return above.back();
}

// Hashes each run of three letters. Similar names share most of them, and comparing these sets is
// much cheaper than an edit distance.
std::bitset<512> trigrams(std::string_view name) {
  std::bitset<512> hashes;
  uint32_t window = 0;
  for (const char c : name.substr(0, kMaxComparedBytes)) {
    window = (window << 8 | static_cast<uint8_t>(c)) & 0xffffff;
    hashes.set(window * 2654435761U >> 23);
  }
  return hashes;
}

// The indices of the candidates whose trigrams are closest to the name's, in ascending order.
std::vector<size_t> shortlist(std::string_view name, std::span<const std::string> candidates) {
  std::vector<size_t> indices(candidates.size());
  std::iota(indices.begin(), indices.end(), size_t{0});
  if (indices.size() <= kShortlistSize) return indices;

  const std::bitset<512> wanted = trigrams(name);
  std::vector<size_t> differences;
  differences.reserve(candidates.size());
  for (const std::string& candidate : candidates) {
    differences.push_back((wanted ^ trigrams(candidate)).count());
  }
  std::ranges::nth_element(indices, indices.begin() + kShortlistSize, {},
                           [&](size_t i) { return std::pair(differences[i], i); });
  indices.resize(kShortlistSize);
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
