#include "rules/syntax/pattern.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>

#include "rules/syntax/reject.h"

namespace regraft {
namespace {

std::string pattern_help(const std::string& text) {
  const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  if (has("(?!") || has("(?=") || has("(?<!") || has("(?<=")) {
    return "RE2 has no look-ahead or look-behind: leave names out with `except`, or capture the "
           "text around the match and put it back with \\1";
  }
  if (has("(?<")) return "name a group as (?P<name>...)";
  if (text.starts_with('*')) return "this is a regular expression, not a glob: write .* for *";
  return "patterns are RE2's; put a backslash before a bracket that is meant as text";
}

// Longer items come first, so that a choice of 1 and 10 matches all of "10".
std::string regex_alternation(const Json& items) {
  if (items.empty()) return R"([^\x00-\x{10FFFF}])";
  std::vector<std::string> choices;
  for (const Json& item : items) choices.push_back(RE2::QuoteMeta(text_of(item)));
  std::ranges::stable_sort(choices, std::greater{}, &std::string::size);
  return fmt::format("(?:{})", fmt::join(choices, "|"));
}

Template pattern_template(const Yaml& node) {
  if (node.kind != Yaml::Kind::scalar) {
    reject_recipe("expected a pattern", "put it in single quotes", node.span);
  }
  return at(node.span, [&] { return Template(node.text, Template::Style::pattern); });
}

}  // namespace

Pattern::Pattern(const std::string& text, Span span) : span_(std::move(span)) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_dot_nl(true);
  regex_ = std::make_shared<const RE2>(text, options);
  if (!regex_->ok()) {
    reject_recipe("this pattern is not valid: " + regex_->error(), pattern_help(text), span_);
  }
}

const std::string& Pattern::text() const { return regex_->pattern(); }

bool Pattern::occurs_in(std::string_view name) const {
  return regex_->Match({name.data(), name.size()}, 0, name.size(), RE2::UNANCHORED, nullptr, 0);
}

std::vector<Captures> Pattern::matches(std::string_view name) const {
  const int count = regex_->NumberOfCapturingGroups() + 1;
  std::vector<re2::StringPiece> groups(count);
  std::vector<Captures> found;
  const char* previous_end = nullptr;
  for (size_t from = 0; from <= name.size();) {
    if (!regex_->Match({name.data(), name.size()}, from, name.size(), RE2::UNANCHORED,
                       groups.data(), count)) {
      break;
    }
    if (groups[0].empty() && groups[0].data() == previous_end) {
      ++from;
      while (from < name.size() && (name[from] & 0xC0) == 0x80) ++from;
      continue;
    }
    Captures& captures = found.emplace_back();
    captures.reserve(count);
    for (const re2::StringPiece& group : groups) captures.emplace_back(group.data(), group.size());
    previous_end = groups[0].data() + groups[0].size();
    from = previous_end - name.data();
  }
  return found;
}

std::optional<int> Pattern::group_index(const std::string& group) const {
  if (group.starts_with('$')) {
    const int64_t index = parse_digits(std::string_view(group).substr(1)).value_or(INT64_MAX);
    if (index > regex_->NumberOfCapturingGroups()) return std::nullopt;
    return static_cast<int>(index);
  }
  const auto& named = regex_->NamedCapturingGroups();
  const auto found = named.find(group);
  return found == named.end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::string> Pattern::group_names() const {
  std::vector<std::string> names;
  for (int i = 1; i <= regex_->NumberOfCapturingGroups(); ++i) {
    names.push_back(fmt::format("${}", i));
  }
  for (const auto& [name, index] : regex_->NamedCapturingGroups()) names.push_back(name);
  return names;
}

PatternText::PatternText(const Yaml& node) : span_(node.span), source_(pattern_template(node)) {
  if (source_.sole_expression()) return;
  std::string sample;
  for (const Template::Part& part : source_.parts()) sample += part.expression ? "1" : part.text;
  groups_ = Pattern(sample, span_).group_names();
}

Pattern PatternText::bind(const Scope& scope) const {
  return at(span_, [&] {
    std::string text;
    for (const Template::Part& part : source_.parts()) {
      if (!part.expression) {
        text += part.text;
        continue;
      }
      const Operand value = evaluate(*part.expression, scope);
      if (value.data().is_null()) reject("the value for this pattern is null");
      if (value.data().is_array()) {
        text += regex_alternation(value.data());
      } else if (source_.sole_expression() && value.data().is_string()) {
        text += text_of(value.data());
      } else {
        text += RE2::QuoteMeta(format_value(value, part.text));
      }
    }
    return Pattern(text, span_);
  });
}

}  // namespace regraft
