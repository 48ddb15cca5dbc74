#include "rules/suggest/rename_rule.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "engine/core/text.h"

namespace regraft::suggest {
namespace {

std::string number_template(const NumberRule& rule, size_t group) {
  if (!rule.from) return std::to_string(rule.plus);
  std::string value = rule.ordered.empty() ? fmt::format("${}", group)  //
                                           : fmt::format("ordinal(n{})", group);
  if (rule.times == -1) return fmt::format("${{{} - {}}}", rule.plus, value);
  if (rule.times != 1) value += fmt::format(" * {}", rule.times);
  if (rule.over != 1) value += fmt::format(" // {}", rule.over);
  if (rule.plus != 0)
    value += fmt::format(" {} {}", rule.plus < 0 ? '-' : '+', std::abs(rule.plus));
  return value.size() == 2 ? fmt::format("\\{}", group) : "${" + value + "}";
}

}  // namespace

int64_t NumberRule::apply(int64_t number) const {
  if (ordered.empty()) return number * times / over + plus;
  const auto found = std::ranges::lower_bound(ordered, number);
  return found != ordered.end() && *found == number ? found - ordered.begin() + plus : -1;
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

  std::vector<NumberRule> tries = {{.plus = y0 - x0}, {.times = -1, .plus = y0 + x0}};
  const int64_t times = (y1 - y0) / (x1 - x0);
  if (times > 1) tries.push_back({.times = times, .plus = y0 - x0 * times});
  tries.push_back({.over = x1 - x0, .plus = y0 - x0 / (x1 - x0)});
  tries.push_back({.plus = y0});
  for (const auto& [x, y] : table) tries.back().ordered.push_back(x);
  for (NumberRule& rule : tries) {
    const auto holds = [&](const auto& row) { return rule.apply(row.first) == row.second; };
    if (std::ranges::all_of(table, holds)) return std::move(rule);
  }
  return std::nullopt;
}

Name RenameRule::replacement_for(const Name& name, size_t position) const {
  const std::vector<int64_t> found =
      numbers_of(std::span(name).subspan(position, window.segments.size()));
  Name result = replacement;
  auto rule = numbers.begin();
  for (Segment& segment : result) {
    for (int64_t& number : segment.numbers) {
      number = rule->from ? rule->apply(found[*rule->from]) : rule->plus;
      ++rule;
    }
  }
  return result;
}

std::string RenameRule::pattern() const {
  std::vector<std::string> captures;
  size_t groups = 0;
  for (const int64_t number : numbers_of(window.segments)) {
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
  return window.regex_around(fill_numbers(window.segments, captures, regex_literal));
}

std::string RenameRule::name_template() const {
  const std::vector<int64_t> found = numbers_of(window.segments);
  std::vector<std::string> values;
  for (const NumberRule& rule : numbers) {
    const auto before = std::span(found).first(rule.from.value_or(0));
    values.push_back(number_template(rule, std::ranges::count(before, kAnyNumber) + 1));
  }
  return window.template_around(fill_numbers(replacement, values, template_literal));
}

}  // namespace regraft::suggest
