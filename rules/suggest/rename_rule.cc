#include "rules/suggest/rename_rule.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace regraft::suggest {
namespace {

std::string number_template(const NumberRule& rule, size_t group) {
  if (!rule.from) return std::to_string(rule.offset);
  std::string value = rule.ordered.empty() ? fmt::format("${}", group)  //
                                           : fmt::format("ordinal(n{})", group);
  if (rule.multiplier == -1) return fmt::format("${{{} - {}}}", rule.offset, value);
  if (rule.multiplier != 1) value += fmt::format(" * {}", rule.multiplier);
  if (rule.divisor != 1) value += fmt::format(" // {}", rule.divisor);
  if (rule.offset != 0)
    value += fmt::format(" {} {}", rule.offset < 0 ? '-' : '+', std::abs(rule.offset));
  return value.size() == 2 ? fmt::format("\\{}", group) : "${" + value + "}";
}

}  // namespace

int64_t NumberRule::apply(int64_t number) const {
  if (ordered.empty()) return number * multiplier / divisor + offset;
  const auto found = std::ranges::lower_bound(ordered, number);
  return found != ordered.end() && *found == number ? found - ordered.begin() + offset : -1;
}

std::optional<NumberRule> fit_numbers(const std::vector<int64_t>& before,
                                      const std::vector<int64_t>& after) {
  std::map<int64_t, int64_t> table;
  for (size_t i = 0; i < before.size(); ++i) {
    if (table.try_emplace(before[i], after[i]).first->second != after[i]) return std::nullopt;
  }
  if (table.size() < 2) return std::nullopt;
  const auto [x0, y0] = *table.begin();
  const auto [x1, y1] = *std::next(table.begin());

  std::vector<NumberRule> tries = {{.offset = y0 - x0}, {.multiplier = -1, .offset = y0 + x0}};
  const int64_t multiplier = (y1 - y0) / (x1 - x0);
  if (multiplier > 1) tries.push_back({.multiplier = multiplier, .offset = y0 - x0 * multiplier});
  tries.push_back({.divisor = x1 - x0, .offset = y0 - x0 / (x1 - x0)});
  tries.push_back({.offset = y0});
  for (const auto& [x, y] : table) tries.back().ordered.push_back(x);
  for (NumberRule& rule : tries) {
    const auto holds = [&](const auto& row) { return rule.apply(row.first) == row.second; };
    if (std::ranges::all_of(table, holds)) return std::move(rule);
  }
  return std::nullopt;
}

Name RenameRule::replacement_for(const Name& name, size_t position) const {
  const std::vector<int64_t> found =
      numbers_of(std::span(name).subspan(position, matcher.segments.size()));
  Name result = replacement;
  auto rule = numbers.begin();
  for (Segment& segment : result) {
    for (int64_t& number : segment.numbers) {
      number = rule->from ? rule->apply(found[*rule->from]) : rule->offset;
      ++rule;
    }
  }
  return result;
}

std::string RenameRule::pattern() const {
  std::vector<std::string> captures;
  size_t groups = 0;
  for (const int64_t number : numbers_of(matcher.segments)) {
    if (number != kAnyNumber) {
      captures.push_back(std::to_string(number));
      continue;
    }
    ++groups;
    // `ordinal` takes a group by its name.
    const bool is_named = std::ranges::any_of(numbers, [&](const NumberRule& rule) {
      return rule.from == captures.size() && !rule.ordered.empty();
    });
    captures.push_back(is_named ? fmt::format(R"((?P<n{}>\d+))", groups) : R"((\d+))");
  }
  return matcher.regex_around(fill_numbers(matcher.segments, captures, regex_literal));
}

std::string RenameRule::name_template() const {
  const std::vector<int64_t> found = numbers_of(matcher.segments);
  std::vector<std::string> values;
  for (const NumberRule& rule : numbers) {
    const auto before = std::span(found).first(rule.from.value_or(0));
    values.push_back(number_template(rule, std::ranges::count(before, kAnyNumber) + 1));
  }
  return matcher.template_around(fill_numbers(replacement, values, template_literal));
}

}  // namespace regraft::suggest
