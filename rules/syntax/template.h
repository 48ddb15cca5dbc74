#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rules/syntax/scope.h"

namespace regraft {

// Text with `${expression}` in it.
class Template {
 public:
  enum class Style : uint8_t {
    value,    // `$$` is a dollar sign.
    name,     // In addition, `\1`, `$1` and `${1}` are groups.
    pattern,  // Only `${` is special.
  };
  struct Part {
    std::string text;  // Literal, or the format after an expression's colon.
    std::optional<Expression> expression{};
  };

  // Rejects the recipe on a syntax error.
  Template(std::string_view text, Style style);

  const std::vector<Part>& parts() const { return parts_; }
  bool is_constant() const;
  // The expression, if that is all there is.
  const Expression* sole_expression() const;
  void collect_names(std::vector<std::string>& names) const;

  std::string text(const Scope& scope) const;
  // A sole expression keeps its type.
  Json value(const Scope& scope) const;
  // Returns a text for each combination of list items in it, and none if a value is null.
  std::vector<std::string> texts(const Scope& scope) const;

 private:
  void add_literal(std::string_view text);
  size_t add_expression(std::string_view text, size_t offset, Style style);
  size_t add_name_escape(std::string_view text, size_t offset);

  std::vector<Part> parts_;
};

// Formats a value for insertion. `format` is empty, or like "02d".
std::string format_value(const Operand& value, const std::string& format);

}  // namespace regraft
