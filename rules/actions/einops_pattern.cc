#include "rules/actions/einops_pattern.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "engine/core/checked.h"
#include "rules/syntax/lexer.h"
#include "rules/syntax/operand.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

using Side = EinopsPattern::Side;
constexpr std::string_view kEllipsis = "...";

bool has_factor(const std::vector<std::string>& factors, std::string_view factor) {
  return std::ranges::find(factors, factor) != factors.end();
}

// A number becomes a factor whose name is made unique with trailing spaces. 1 adds no factor.
void add_factor(const Token& token, std::vector<std::string>& axis, EinopsPattern& pattern) {
  if (token.kind == Token::Kind::word || token.text == kEllipsis) {
    axis.push_back(token.text);
    return;
  }
  const int64_t size = parse_digits(token.text).value_or(0);
  if (size < 1) reject_recipe(fmt::format("'{}' does not belong in an einops pattern", token.text));
  if (size == 1) return;
  axis.push_back(token.text + std::string(pattern.sizes.size() + 1, ' '));
  pattern.sizes[axis.back()] = size;
}

Side parse_side(std::string_view text, EinopsPattern& pattern) {
  Side side;
  bool is_open = false;
  int count = 0;
  for (Token token = read_token(text, 0); token.kind != Token::Kind::end;
       token = read_token(text, token.end)) {
    if (++count > 4 * kMaxRank) reject_recipe("this pattern has too many axes");
    if (token.text == "(" || token.text == ")") {
      if (is_open == (token.text == "(")) reject_recipe("the parentheses here nest or do not pair");
      is_open = !is_open;
      if (is_open) side.emplace_back();
      continue;
    }
    if (!is_open) side.emplace_back();
    pattern.ellipsis_is_grouped |= is_open && token.text == kEllipsis;
    add_factor(token, side.back(), pattern);
  }
  if (is_open) reject_recipe("a ( in this pattern is not closed");
  std::vector<std::string> factors = factors_of(side);
  std::ranges::sort(factors);
  if (const auto twice = std::ranges::adjacent_find(factors); twice != factors.end()) {
    reject_recipe(fmt::format("{} stands twice on one side of the pattern", *twice));
  }
  return side;
}

void require_within(const Side& part, const Side& whole, const char* where, const char* help) {
  const std::vector<std::string> known = factors_of(whole);
  for (const std::string& factor : factors_of(part)) {
    if (has_factor(known, factor)) continue;
    reject_recipe(fmt::format("axis {} is only on the {} of the pattern",
                              factor.substr(0, factor.find(' ')), where),
                  help);
  }
}

Side expand_ellipsis(const Side& side, const std::vector<std::string>& names, bool is_grouped) {
  Side result;
  for (std::vector<std::string> axis : side) {
    const auto ellipsis = std::ranges::find(axis, kEllipsis);
    if (ellipsis != axis.end() && !is_grouped) {
      for (const std::string& name : names) result.push_back({name});
      continue;
    }
    if (ellipsis != axis.end()) axis.insert(axis.erase(ellipsis), names.begin(), names.end());
    result.push_back(std::move(axis));
  }
  return result;
}

void fit_axis(const std::vector<std::string>& factors, int64_t length,
              std::map<std::string, int64_t>& sizes) {
  std::vector<std::string> unknown;
  int64_t known = 1;
  for (const std::string& factor : factors) {
    if (sizes.contains(factor)) {
      known = checked_mul(known, sizes[factor]).value_or(INT64_MAX);
    } else {
      unknown.push_back(factor);
    }
  }
  if (unknown.size() > 1) {
    reject_recipe(fmt::format("the sizes of {} are unknown", fmt::join(unknown, " and ")),
                  "give all but one of them under `axes`");
  }
  if (unknown.empty() ? known != length : known == 0 || length % known != 0) {
    reject(fmt::format("({}) needs {}{}, but that axis has {}", fmt::join(factors, " "),
                       unknown.empty() ? "" : "a multiple of ", known, length));
  }
  if (!unknown.empty()) sizes[unknown[0]] = length / known;
}

}  // namespace

std::vector<std::string> factors_of(const Side& side) {
  std::vector<std::string> factors;
  for (const auto& axis : side) factors.insert(factors.end(), axis.begin(), axis.end());
  return factors;
}

EinopsPattern parse_einops(const std::string& text, EinopsPattern::Use use) {
  const size_t arrow = text.find("->");
  if (arrow == std::string::npos) reject_recipe("this pattern has no ->", "as in 'o i -> i o'");
  EinopsPattern pattern;
  pattern.left = parse_side(text.substr(0, arrow), pattern);
  if (pattern.ellipsis_is_grouped) reject_recipe("... cannot stand in parentheses on the left");
  pattern.right = parse_side(text.substr(arrow + 2), pattern);
  if (use != EinopsPattern::Use::reduce) {
    require_within(pattern.left, pattern.right, "left", "`reduce` removes an axis");
  }
  if (use != EinopsPattern::Use::repeat) {
    require_within(pattern.right, pattern.left, "right", "`repeat` adds an axis");
  }
  if (has_factor(factors_of(pattern.right), kEllipsis) &&
      !has_factor(factors_of(pattern.left), kEllipsis)) {
    reject_recipe("... is only on the right of the pattern");
  }
  return pattern;
}

EinopsPattern fit_einops(EinopsPattern pattern, const Shape& shape,
                         const std::map<std::string, int64_t>& given) {
  const bool is_open = has_factor(factors_of(pattern.left), kEllipsis);
  const size_t named = pattern.left.size() - (is_open ? 1 : 0);
  if (is_open ? shape.size() < named : shape.size() != named) {
    reject(fmt::format("the pattern is for {}{} axes", is_open ? "at least " : "", named),
           "let ... stand for the other axes, or leave such tensors out with `where`");
  }
  std::vector<std::string> others;
  for (size_t i = named; i < shape.size(); ++i) others.push_back(fmt::format("...{}", i));
  pattern.left = expand_ellipsis(pattern.left, others, false);
  pattern.right = expand_ellipsis(pattern.right, others, pattern.ellipsis_is_grouped);

  const std::vector<std::string> right = factors_of(pattern.right);
  for (const auto& [name, size] : given) {
    if (!has_factor(factors_of(pattern.left), name) && !has_factor(right, name)) {
      reject_recipe(fmt::format("the pattern has no axis {}", name));
    }
    if (size < 0) reject(fmt::format("axis {} cannot have size {}", name, size));
    pattern.sizes[name] = size;
  }
  for (size_t i = 0; i < shape.size(); ++i) fit_axis(pattern.left[i], shape[i], pattern.sizes);
  for (const std::string& factor : right) {
    if (pattern.sizes.contains(factor)) continue;
    reject_recipe(fmt::format("the size of {} is unknown", factor), "give it under `axes`");
  }
  return pattern;
}

}  // namespace regraft
