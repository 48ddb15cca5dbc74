#include "rules/syntax/template.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

Expression group_reference(std::string_view number) {
  return {.kind = Expression::Kind::name, .text = fmt::format("${}", number)};
}

bool has_only_numbers(const Expression& expression) {
  using Kind = Expression::Kind;
  if (expression.literal) return expression.literal->data().is_number();
  return (expression.kind == Kind::binary || expression.kind == Kind::unary) &&
         std::ranges::all_of(expression.parts, has_only_numbers);
}

}  // namespace

Template::Template(std::string_view text, Style style) {
  for (size_t i = 0; i < text.size();) {
    const std::string_view pair = text.substr(i, 2);
    if (pair == "${") {
      i = add_expression(text, i + 2, style);
    } else if (style == Style::pattern && text[i] == '\\') {
      add_literal(pair);
      i += 2;
    } else if (style != Style::pattern && pair == "$$") {
      add_literal("$");
      i += 2;
    } else if (style == Style::name && (text[i] == '\\' || text[i] == '$')) {
      i = add_name_escape(text, i);
    } else {
      add_literal(text.substr(i++, 1));
    }
  }
}

void Template::add_literal(std::string_view text) {
  if (parts_.empty() || parts_.back().expression) parts_.emplace_back();
  parts_.back().text += text;
}

size_t Template::add_name_escape(std::string_view text, size_t offset) {
  const std::string_view pair = text.substr(offset, 2);
  if (pair.size() == 2 && is_digit(pair[1])) {
    parts_.push_back({.expression = group_reference(pair.substr(1))});
  } else if (pair == "\\\\") {
    add_literal("\\");
  } else if (pair[0] == '$') {
    reject_recipe("a $ in a new name must start $1 or ${...}",
                  "a new name is no pattern: leave the $ out, or write $$ for a dollar sign");
  } else {
    reject_recipe(fmt::format("{} means nothing in a new name", pair),
                  pair == "\\g" ? "insert a group with \\1 or ${group}"
                                : "a new name is no pattern: leave the backslash out");
  }
  return offset + 2;
}

size_t Template::add_expression(std::string_view text, size_t offset, Style style) {
  Part part{.expression = parse_expression_at(text, offset)};
  const size_t close = text.find('}', offset);
  if (close == std::string_view::npos || (close != offset && text[offset] != ':')) {
    reject_recipe("expected } after the expression in ${...}");
  }
  if (close != offset) {
    static const RE2 format(R"(0?([1-9]\d?)?(d|(\.\d{1,2})?[fe]))");
    part.text = text.substr(offset + 1, close - offset - 1);
    if (!RE2::FullMatch(part.text, format)) {
      reject_recipe(fmt::format("unknown format :{}", part.text), "write it as :02d or :.3f");
    }
  }
  const Expression& expression = part.expression.value();
  if (style == Style::name && has_only_numbers(expression)) {
    if (!expression.literal) {
      reject_recipe("this arithmetic is on numbers alone", "group 1 is $1, as in ${$1 - 1}");
    }
    part.expression = group_reference(text_of(expression.literal->data()));
  }
  parts_.push_back(std::move(part));
  return close + 1;
}

bool Template::is_constant() const {
  return std::ranges::none_of(parts_, [](const Part& part) { return part.expression.has_value(); });
}

const Expression* Template::sole_expression() const {
  if (parts_.size() != 1 || !parts_[0].text.empty()) return nullptr;
  const std::optional<Expression>& expression = parts_[0].expression;
  return expression ? &*expression : nullptr;
}

void Template::collect_names(std::vector<std::string>& names) const {
  for (const Part& part : parts_) {
    if (part.expression) regraft::collect_names(*part.expression, names);
  }
}

std::string Template::text(const Scope& scope) const {
  std::string result;
  for (const Part& part : parts_) {
    result +=
        part.expression ? format_value(evaluate(*part.expression, scope), part.text) : part.text;
    if (result.size() > kMaxListItems) check_size(Json(result));
  }
  return result;
}

Json Template::value(const Scope& scope) const {
  const Expression* expression = sole_expression();
  return expression ? evaluate(*expression, scope).data() : Json(text(scope));
}

std::vector<std::string> Template::texts(const Scope& scope) const {
  Json results = Json::array({""});
  for (const Part& part : parts_) {
    const Operand value = part.expression ? evaluate(*part.expression, scope) : Operand(part.text);
    if (value.data().is_null()) return {};
    const Json choices = value.data().is_array() ? value.data() : Json::array({value.data()});
    check_size(results, static_cast<int64_t>(choices.size()));
    Json longer = Json::array();
    for (const Json& start : results) {
      for (const Json& choice : choices) {
        const std::string format = part.expression ? part.text : "";
        const Operand item =
            choice.is_string() ? Operand::of_capture(text_of(choice)) : Operand(choice);
        longer.push_back(text_of(start) + format_value(item, format));
      }
    }
    results = std::move(longer);
  }
  return results.get<std::vector<std::string>>();
}

std::string format_value(const Operand& value, const std::string& format) {
  if (format.empty()) return text_of(value.data());
  const std::string field = "{:" + format + "}";
  if (format.back() == 'd') return fmt::format(fmt::runtime(field), value.integer());
  return fmt::format(fmt::runtime(field), value.number().get<double>());
}

}  // namespace regraft
