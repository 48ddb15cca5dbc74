#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rules/syntax/operand.h"

namespace regraft {

// A syntax tree for a subset of Python's expressions.
struct Expression {
  enum class Kind : uint8_t {
    literal,
    name,  // A numbered group is the name "$1".
    list,
    dict,         // Keys and values in turn.
    unary,        // - + not
    binary,       // Arithmetic.
    logical,      // and or
    comparison,   // `text` holds the operators of a chain, with commas between.
    conditional,  // Condition, then, else.
    attribute,
    subscript,  // The value, then an item or a slice for each axis.
    slice,      // Start, stop, step; null where left out.
    call,
  };

  Kind kind = Kind::literal;
  std::string text{};  // A name, an operator or a function.
  std::vector<Expression> parts{};
  std::optional<Operand> literal{};
  int depth = 0;
};

// Rejects the recipe on a syntax error.
Expression parse_expression(std::string_view text);
// Parses the longest expression that starts at `offset`, and moves `offset` past it.
Expression parse_expression_at(std::string_view text, size_t& offset);

// Adds the names that it reads.
void collect_names(const Expression& expression, std::vector<std::string>& names);
bool is_identifier(std::string_view text);

}  // namespace regraft
