#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "rules/suggest/rename_rule.h"

namespace regraft::suggest {
namespace {

// Past these, the search stops, and each remaining family of names gets a rule of its own.
constexpr size_t kMaxSearchedRules = 100;
constexpr size_t kMaxSearchedSegments = 14;
constexpr size_t kMaxSampledGroups = 400;
constexpr size_t kSamplesPerGroup = 4;

// The edit distance in segments. Changing only a segment's numbers counts as one edit.
int distance_between(const Name& a, const Name& b) {
  std::vector<int> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const Segment& segment : a) {
    int diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      int best = std::min(row[j], row[j + 1]) + 1;
      if (segment.skeleton == b[j].skeleton) {
        best = std::min(best, diagonal + (segment.numbers == b[j].numbers ? 0 : 1));
      }
      diagonal = std::exchange(row[j + 1], best);
    }
  }
  return row.back();
}

struct RuleEffect {
  enum class Kind : uint8_t { untouched, worsened, improved } kind;
  Name name{};
  int gain = 0;
};

// Whether the new segments have one of their wanted neighbours. A deletion needs both.
bool is_in_place(const NameMatcher& written, const Name& name, size_t place, const Name& wanted) {
  const size_t size = written.segments.size();
  return std::ranges::any_of(written.find(wanted), [&](size_t at) {
    if (written.at_start || written.at_end) return true;
    const bool before = name[place - 1].skeleton == wanted[at - 1].skeleton;
    const bool after = name[place + size].skeleton == wanted[at + size].skeleton;
    return size == 0 ? before && after : before || after;
  });
}

// A rule improves a name if all that it writes is in the wanted name, and the distance shrinks.
RuleEffect effect_of(const RenameRule& rule, const Renaming& renaming) {
  const auto& [current, wanted] = renaming;
  const std::vector<size_t> places = rule.matcher.find(current);
  const std::optional<Name> numbered = with_text_digits_as_numbers(current);
  if (numbered && rule.matcher.find(*numbered).size() > places.size())
    return {RuleEffect::Kind::worsened};
  if (places.empty()) return {RuleEffect::Kind::untouched};
  const NameMatcher written = {rule.replacement_for(current, places[0]), rule.matcher.at_start,
                               rule.matcher.at_end};
  if (places.size() > 1 || written.find(wanted).empty()) return {RuleEffect::Kind::worsened};

  Name name = current;
  const auto place = name.begin() + static_cast<ptrdiff_t>(places[0]);
  name.insert(name.erase(place, place + std::ssize(rule.matcher.segments)),
              written.segments.begin(), written.segments.end());
  if (name == current) return {RuleEffect::Kind::untouched};  // Layer 0, when halving layers.
  if (!is_in_place(written, name, places[0], wanted)) return {RuleEffect::Kind::worsened};
  const std::vector<int64_t> numbers = numbers_of(written.segments);
  const int gain = distance_between(current, wanted) - distance_between(name, wanted);
  if (gain <= 0 || name.empty() || std::ranges::any_of(numbers, [](int64_t n) { return n < 0; })) {
    return {RuleEffect::Kind::worsened};
  }
  return {RuleEffect::Kind::improved, std::move(name), gain};
}

RenameRule literal_rule(NameMatcher matcher, std::span<const Segment> replacement) {
  RenameRule rule{std::move(matcher), {replacement.begin(), replacement.end()}};
  for (const int64_t number : numbers_of(replacement)) rule.numbers.push_back({.offset = number});
  return rule;
}

// With a wildcard for its first number.
Name in_any_layer(Name name) {
  const auto first =
      std::ranges::find_if(name, [](const auto& one) { return !one.numbers.empty(); });
  if (first != name.end()) first->numbers[0] = kAnyNumber;
  return name;
}

std::string layer_key(const Name& name) { return segments_regex(in_any_layer(name)); }

// Renamings that differ only in their numbers, and the rules that give their wanted numbers.
class RenamingGroup {
 public:
  explicit RenamingGroup(const std::vector<const Renaming*>& members) : last_(*members.back()) {
    const auto before = columns(members, &Renaming::current);
    for (const std::vector<int64_t>& column : before) varies_.push_back(!is_constant(column));
    for (const std::vector<int64_t>& column : columns(members, &Renaming::wanted)) {
      std::optional<NumberRule>& rule = rules_.emplace_back();
      if (is_constant(column)) rule = NumberRule{.offset = column[0]};
      for (size_t from = 0; from < before.size() && !rule; ++from) {
        rule = fit_numbers(before[from], column);
        if (rule) rule->from = from;
      }
    }
  }

  // Every way to replace a run of the last member's segments with a run of its wanted ones.
  std::vector<RenameRule> candidates() const {
    std::vector<RenameRule> rules;
    const auto& [current, wanted] = last_;
    if (std::max(current.size(), wanted.size()) > kMaxSearchedSegments) return rules;
    for (const auto& [begin, end] : runs_of(current)) {
      if (begin == end && begin != 0 && end != current.size()) continue;
      for (const auto& [new_begin, new_end] : runs_of(wanted)) {
        if ((begin == 0) != (new_begin == 0) ||
            (end == current.size()) != (new_end == wanted.size())) {
          continue;
        }
        RenameRule rule = literal_rule(NameMatcher::of(current, begin, end),
                                       std::span(wanted).subspan(new_begin, new_end - new_begin));
        if (effect_of(rule, last_).kind != RuleEffect::Kind::improved) continue;
        if (auto general = generalized(rule, begin, new_begin))
          rules.push_back(std::move(*general));
        rules.push_back(std::move(rule));
      }
    }
    return rules;
  }

 private:
  static std::vector<std::vector<int64_t>> columns(const std::vector<const Renaming*>& members,
                                                   Name Renaming::* side) {
    std::vector<std::vector<int64_t>> all;
    for (const Renaming* member : members) {
      const std::vector<int64_t> numbers = numbers_of(member->*side);
      all.resize(numbers.size());
      for (size_t i = 0; i < numbers.size(); ++i) all[i].push_back(numbers[i]);
    }
    return all;
  }
  static bool is_constant(const std::vector<int64_t>& column) {
    return std::ranges::count(column, column[0]) == std::ssize(column);
  }
  static std::vector<std::pair<size_t, size_t>> runs_of(const Name& name) {
    std::vector<std::pair<size_t, size_t>> runs;
    for (size_t begin = 0; begin <= name.size(); ++begin) {
      for (size_t end = begin; end <= name.size(); ++end) runs.emplace_back(begin, end);
    }
    return runs;
  }

  // Makes the varying numbers wildcards. Empty if there are none, or they cannot give the new ones.
  std::optional<RenameRule> generalized(RenameRule rule, size_t begin, size_t new_begin) const {
    const size_t offset = numbers_of(std::span(last_.current).first(begin)).size();
    const size_t new_offset = numbers_of(std::span(last_.wanted).first(new_begin)).size();
    size_t next = offset;
    size_t groups = 0;
    for (Segment& segment : rule.matcher.segments) {
      for (int64_t& number : segment.numbers) {
        if (!varies_[next++]) continue;
        number = kAnyNumber;
        ++groups;
      }
    }
    if (groups == 0 || groups > 9) return std::nullopt;
    for (size_t i = 0; i < rule.numbers.size(); ++i) {
      const std::optional<NumberRule>& known = rules_[new_offset + i];
      if (!known || (known->from && (*known->from < offset || *known->from >= next))) {
        return std::nullopt;
      }
      rule.numbers[i] = *known;
      if (known->from) *rule.numbers[i].from -= offset;
    }
    return rule;
  }

  const Renaming& last_;
  std::vector<bool> varies_;
  std::vector<std::optional<NumberRule>> rules_;
};

class RenameSearch {
 public:
  explicit RenameSearch(std::vector<Renaming> renamings) : renamings_(std::move(renamings)) {
    for (const Renaming& renaming : renamings_) taken_.insert(name_text(renaming.current));
  }

  std::vector<FoundRename> run() {
    while (found_.size() < kMaxSearchedRules && add_best_rule()) {
    }
    rename_the_rest();
    return std::move(found_);
  }

 private:
  using Members = std::vector<const Renaming*>;

  std::vector<Members> groups() const {
    std::vector<Members> all;
    std::map<std::string, size_t> numbers;
    for (const Renaming& one : renamings_) {
      const std::string key = skeleton_of(one.current) + (one.current == one.wanted ? "=" : ">");
      const auto [entry, is_new] = numbers.try_emplace(key + skeleton_of(one.wanted), all.size());
      if (is_new) all.emplace_back();
      all[entry->second].push_back(&one);
    }
    return all;
  }

  // Estimates the rule's gain from a sample of each group. Zero if it makes any name worse.
  static double sampled_gain(const RenameRule& rule, const std::vector<Members>& groups) {
    double gain = 0;
    for (const Members& members :
         std::span(groups).first(std::min(groups.size(), kMaxSampledGroups))) {
      const size_t samples = std::min(members.size(), kSamplesPerGroup);
      for (size_t i = 0; i < samples; ++i) {
        const size_t index = i * (members.size() - 1) / std::max<size_t>(samples - 1, 1);
        const RuleEffect effect = effect_of(rule, *members[index]);
        if (effect.kind == RuleEffect::Kind::worsened) return 0;
        gain += effect.gain / static_cast<double>(samples);
      }
    }
    return gain;
  }

  // Adds a rule for the first unfinished group that has one which makes no name worse.
  bool add_best_rule() {
    const std::vector<Members> all = groups();
    for (const Members& members : std::span(all).first(std::min(all.size(), kMaxSampledGroups))) {
      if (members[0]->current == members[0]->wanted) continue;
      const std::vector<RenameRule> rules = RenamingGroup(members).candidates();
      std::vector<std::pair<double, size_t>> ranked;
      for (size_t i = 0; i < rules.size(); ++i) {
        const double gain = sampled_gain(rules[i], all);
        const auto length = rules[i].matcher.segments.size() + rules[i].replacement.size();
        if (gain > 0) ranked.emplace_back(1e-3 * static_cast<double>(length) - gain, i);
      }
      std::ranges::sort(ranked);
      for (const auto& [cost, index] : ranked) {
        if (try_rule(rules[index])) return true;
      }
    }
    return false;
  }

  bool try_rule(const RenameRule& rule) {
    std::vector<size_t> touched;
    std::vector<Name> names;
    std::unordered_set<std::string> freed;
    for (size_t i = 0; i < renamings_.size(); ++i) {
      RuleEffect effect = effect_of(rule, renamings_[i]);
      if (effect.kind == RuleEffect::Kind::worsened) return false;
      if (effect.kind == RuleEffect::Kind::untouched) continue;
      touched.push_back(i);
      names.push_back(std::move(effect.name));
      freed.insert(name_text(renamings_[i].current));
    }
    std::unordered_set<std::string> given;
    for (const Name& name : names) {
      const std::string text = name_text(name);
      if ((taken_.contains(text) && !freed.contains(text)) || !given.insert(text).second)
        return false;
    }
    for (const std::string& text : freed) taken_.erase(text);
    taken_.merge(given);
    for (size_t i = 0; i < touched.size(); ++i)
      renamings_[touched[i]].current = std::move(names[i]);
    found_.push_back({rule, std::move(touched)});
    return true;
  }

  // The rule for several members has a wildcard for their layer.
  void rename_wholly(const std::vector<size_t>& members, size_t prefixes) {
    const auto prefixed = [&](Name name) {
      name.insert(name.begin(), prefixes, {"moving"});
      return name;
    };
    const auto [first, wanted] = renamings_[members[0]];
    const Name pattern = members.size() > 1 ? in_any_layer(first) : first;
    RenameRule rule = literal_rule(NameMatcher::of(pattern, 0, pattern.size()), prefixed(wanted));
    if (members.size() > 1) rule.numbers[0] = {.from = 0};
    found_.push_back({std::move(rule), members});
    for (const size_t i : members) {
      taken_.erase(name_text(renamings_[i].current));
      renamings_[i].current = prefixed(renamings_[i].wanted);
      taken_.insert(name_text(renamings_[i].current));
    }
  }

  // Names go together if they differ only in their layer, keep it, and share no pattern with
  // others.
  std::vector<std::vector<size_t>> unfinished_families() const {
    std::map<std::string, std::vector<size_t>> by_current;
    std::map<std::string, std::vector<size_t>> by_wanted;
    bool has_text_digits = false;
    for (size_t i = 0; i < renamings_.size(); ++i) {
      by_current[layer_key(renamings_[i].current)].push_back(i);
      by_wanted[layer_key(renamings_[i].wanted)].push_back(i);
      has_text_digits |= with_text_digits_as_numbers(renamings_[i].current) ||
                         with_text_digits_as_numbers(renamings_[i].wanted);
    }
    const auto keeps_layer = [&](size_t i) {
      return numbers_of(renamings_[i].current)[0] == numbers_of(renamings_[i].wanted)[0];
    };
    std::vector<std::vector<size_t>> families;
    for (auto& [key, members] : by_current) {
      if (members.size() == 1 || has_text_digits ||
          members != by_wanted[layer_key(renamings_[members[0]].wanted)] ||
          !std::ranges::all_of(members, keeps_layer)) {
        for (const size_t i : members) families.push_back({i});
      } else {
        families.push_back(std::move(members));
      }
    }
    std::erase_if(families, [&](const std::vector<size_t>& family) {
      return renamings_[family[0]].current == renamings_[family[0]].wanted;
    });
    std::ranges::sort(families);
    return families;
  }

  // If a wanted name is still taken, use a temporary name until the others have been renamed.
  void rename_the_rest() {
    const std::vector<std::vector<size_t>> families = unfinished_families();
    std::unordered_set<std::string> patterns;  // A rule that is still to come matches these.
    for (const std::vector<size_t>& family : families) {
      if (family.size() > 1) patterns.insert(layer_key(renamings_[family[0]].current));
    }
    std::vector<std::vector<size_t>> waiting;
    for (const std::vector<size_t>& family : families) {
      if (family.size() > 1) patterns.erase(layer_key(renamings_[family[0]].current));
      size_t prefixes = 0;
      const auto is_taken = [&](size_t i) {
        Name name = renamings_[i].wanted;
        name.insert(name.begin(), prefixes, {"moving"});
        return taken_.contains(name_text(name)) || patterns.contains(layer_key(name));
      };
      while (std::ranges::any_of(family, is_taken)) ++prefixes;
      if (prefixes > 0) waiting.push_back(family);
      rename_wholly(family, prefixes);
    }
    for (const std::vector<size_t>& family : waiting) rename_wholly(family, 0);
  }

  std::vector<Renaming> renamings_;
  std::unordered_set<std::string> taken_;
  std::vector<FoundRename> found_;
};

}  // namespace

std::vector<FoundRename> find_renames(std::vector<Renaming> renamings) {
  return RenameSearch(std::move(renamings)).run();
}

}  // namespace regraft::suggest
