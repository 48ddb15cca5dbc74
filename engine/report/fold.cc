#include "engine/report/fold.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>

#include "engine/core/text.h"

namespace regraft {
namespace {

// Later fields of a name are not folded, which keeps the work linear in its length.
constexpr size_t kMaxFields = 16;
constexpr size_t kMaxWordBytes = 64;
constexpr size_t kMaxNumberBytes = 96;
constexpr size_t kFoldedAway = SIZE_MAX;  // The kind of a pair that has merged into another.

using Choices = std::vector<std::string_view>;

// A number, or the word between two separators.
struct Field {
  size_t start = 0;
  size_t size = 0;
};

std::vector<Field> fields_of(std::string_view pattern, bool words) {
  std::vector<Field> fields;
  int depth = 0;
  size_t start = 0;
  for (size_t i = 0; i <= pattern.size() && fields.size() < kMaxFields; ++i) {
    const char c = i < pattern.size() ? pattern[i] : '.';
    const bool belongs =
        words ? depth > 0 || (c != '.' && c != '/' && c != ' ') : depth == 0 && is_digit(c);
    if (!belongs) {
      if (i > start) fields.push_back({start, i - start});
      start = i + 1;
    }
    if (c == '\\') {
      ++i;
      if (!words) start = i + 1;
    } else if (c == '{' || c == '}') {
      depth += c == '{' ? 1 : -1;
    }
  }
  if (words && fields.size() == 1) fields.clear();  // Names of one word have nothing in common.
  return fields;
}

// How many leading numbers form a range. A shell pads a range with zeros if either end is padded.
size_t range_length(std::span<const std::string_view> numbers, int64_t& step) {
  const auto value = [](std::string_view digits) {
    int64_t number = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
    return number;
  };
  if (numbers.size() < 2 || numbers[0].size() > 15 || numbers[1].size() > 15) return 1;
  const size_t width = numbers[0].size() > 1 && numbers[0][0] == '0' ? numbers[0].size() : 1;
  step = value(numbers[1]) - value(numbers[0]);
  size_t length = 1;
  for (int64_t next = value(numbers[0]) + step; step != 0 && length < numbers.size();
       next += step) {
    if (numbers[length] != fmt::format("{:0{}}", next, width)) break;
    if (width > 1 && numbers[length].size() != width) break;
    ++length;
  }
  return length;
}

// "{0..11}", "{0..10..2}", "{3,5}" or "{{0..3},7}".
std::string number_braces(std::span<const std::string_view> numbers) {
  std::vector<std::string> parts;
  while (!numbers.empty()) {
    int64_t step = 0;
    size_t length = range_length(numbers, step);
    if (length < (std::abs(step) == 1 ? 3U : 4U)) length = 1;
    const std::string stride = std::abs(step) == 1 ? "" : fmt::format("..{}", std::abs(step));
    parts.push_back(length == 1
                        ? std::string(numbers[0])
                        : fmt::format("{{{}..{}{}}}", numbers[0], numbers[length - 1], stride));
    numbers = numbers.subspan(length);
  }
  return parts.size() == 1 ? parts[0] : fmt::format("{{{}}}", fmt::join(parts, ","));
}

// "{q,k,v}_proj"
std::string word_braces(Choices words) {
  std::string_view head = words[0];
  std::string_view tail = words[0];
  for (const std::string_view word : words) {
    while (!word.starts_with(head)) head.remove_suffix(1);
  }
  head = head.substr(0, head.rfind('_') + 1);
  for (std::string_view& word : words) {
    word.remove_prefix(head.size());
    while (!word.ends_with(tail)) tail.remove_prefix(1);
  }
  tail.remove_prefix(std::min(tail.find('_'), tail.size()));
  for (std::string_view& word : words) word.remove_suffix(tail.size());
  return fmt::format("{}{{{}}}{}", head, fmt::join(words, ","), tail);
}

// Folds pairs of one kind, in place.
class PairFolder {
 public:
  PairFolder(const std::vector<NamePair*>& pairs, bool words, Folding folding)
      : words_(words), folding_(folding) {
    rows_.reserve(pairs.size());
    for (NamePair* pair : pairs) {
      if (pair->kind == kFoldedAway) continue;
      rows_.push_back({*pair, fields_of(pair->left, words), fields_of(pair->right, words)});
    }
  }

  void run() {
    // Inner numbers first: experts within a layer, then the layers.
    for (size_t field = kMaxFields; field-- > 0;) {
      Group all;
      for (Row& row : rows_) {
        if (row.pair.kind != kFoldedAway) all.push_back(&row);
      }
      for (const Group& group : groups_differing_at(all, &NamePair::left, &Row::left, field)) {
        fold_group(group, field);
      }
    }
  }

 private:
  struct Row {
    NamePair& pair;
    std::vector<Field> left;
    std::vector<Field> right;
    size_t folded_at = kMaxFields;  // The left field at which it last folded.
  };
  using Group = std::vector<Row*>;
  using Side = std::string NamePair::*;
  using Fields = std::vector<Field> Row::*;

  // The groups, of two or more, whose patterns on one side differ only at `field`.
  std::vector<Group> groups_differing_at(const Group& rows, Side side, Fields fields,
                                         size_t field) const {
    std::vector<Group> groups;
    std::unordered_map<std::string, size_t> numbers;
    std::string key;
    for (Row* row : rows) {
      const std::string previous_key = folding_ == Folding::exact ? std::exchange(key, {}) : "";
      if (field >= (row->*fields).size()) continue;
      const std::string_view pattern = row->pair.*side;
      const auto [start, size] = (row->*fields)[field];
      if (words_ && pattern.substr(start, size).find_first_of("{,\\") != std::string::npos)
        continue;
      // A shell varies the last braces fastest.
      if (folding_ == Folding::exact && pattern.find('{') < start) continue;
      key.assign(pattern, 0, start).append("\n").append(pattern, start + size);
      if (folding_ == Folding::exact && key != previous_key) numbers.erase(key);
      const auto [entry, is_new] = numbers.try_emplace(key, groups.size());
      if (is_new) groups.emplace_back();
      groups[entry->second].push_back(row);
    }
    std::erase_if(groups, [](const Group& group) { return group.size() < 2; });
    return groups;
  }

  void fold_group(Group group, size_t left) {
    if (group[0]->pair.right.empty()) return merge(group, left, std::nullopt);
    for (size_t right = kMaxFields; right-- > 0 && group.size() > 1;) {
      for (const Group& matching :
           groups_differing_at(group, &NamePair::right, &Row::right, right)) {
        merge(matching, left, right);
      }
      std::erase_if(group, [&](const Row* row) { return row->folded_at == left; });
    }
  }

  // Empty if it would be too long to read.
  std::optional<std::string> braces(const Group& group, Side side, Fields fields,
                                    size_t field) const {
    Choices choices;
    for (const Row* row : group) {
      const auto [start, size] = (row->*fields)[field];
      choices.push_back(std::string_view(row->pair.*side).substr(start, size));
    }
    std::string text = words_ ? word_braces(choices) : number_braces(choices);
    if (text.size() > (words_ ? kMaxWordBytes : kMaxNumberBytes)) return std::nullopt;
    return text;
  }

  static void replace_field(Row& row, Side side, Fields fields, size_t field,
                            const std::string& text) {
    std::vector<Field>& all = row.*fields;
    (row.pair.*side).replace(all[field].start, all[field].size, text);
    for (size_t i = field + 1; i < all.size(); ++i) all[i].start += text.size() - all[field].size;
    all.erase(all.begin() + static_cast<ptrdiff_t>(field));  // It cannot fold again.
  }

  void merge(Group group, size_t left, std::optional<size_t> right) {
    Row& first = *group[0];
    // Files often list "10" before "2".
    if (!words_ && folding_ != Folding::in_order && folding_ != Folding::exact) {
      std::ranges::stable_sort(group, [](const Row* a, const Row* b) {
        const std::string& x = a->pair.left;
        const std::string& y = b->pair.left;
        return x.size() != y.size() ? x.size() < y.size() : x < y;
      });
    }
    const auto left_text = braces(group, &NamePair::left, &Row::left, left);
    const auto right_text = right ? braces(group, &NamePair::right, &Row::right, *right) : "";
    if (!left_text || !right_text) return;

    replace_field(first, &NamePair::left, &Row::left, left, *left_text);
    if (right) replace_field(first, &NamePair::right, &Row::right, *right, *right_text);
    for (Row* row : group) {
      row->folded_at = left;
      if (row == &first) continue;
      first.pair.count += row->pair.count;
      row->pair.kind = kFoldedAway;
    }
  }

  bool words_;
  Folding folding_;
  std::vector<Row> rows_;
};

}  // namespace

std::string name_pattern(std::string_view name) {
  return name.empty() ? "''" : printable(escape_braces(name));
}

std::vector<NamePair> fold_pairs(std::vector<NamePair> pairs, Folding folding) {
  // One kind at a time keeps the folder's tables small.
  std::unordered_map<size_t, std::vector<NamePair*>> by_kind;
  for (NamePair& pair : pairs) by_kind[pair.kind].push_back(&pair);
  for (const auto& [kind, members] : by_kind) {
    if (members.size() < 2) continue;
    PairFolder(members, false, folding).run();
    if (folding != Folding::numbers) PairFolder(members, true, folding).run();
  }
  std::erase_if(pairs, [](const NamePair& pair) { return pair.kind == kFoldedAway; });
  return pairs;
}

std::string folded_names(const std::vector<std::string>& names, size_t max_patterns,
                         Folding folding) {
  if (names.size() == 1) return name_pattern(names[0]);
  std::vector<NamePair> pairs;
  pairs.reserve(names.size());
  for (const std::string& name : names) pairs.push_back({.left = name_pattern(name)});
  std::string text;
  size_t shown = 0;
  int64_t rest = 0;
  for (const NamePair& pair : fold_pairs(std::move(pairs), folding)) {
    if (shown++ < max_patterns) {
      text += (text.empty() ? "" : ", ") + pair.left;
    } else {
      rest += pair.count;
    }
  }
  return rest == 0 ? text : fmt::format("{} and {} more", text, rest);
}

}  // namespace regraft
