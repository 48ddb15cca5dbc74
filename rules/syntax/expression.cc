#include "rules/syntax/expression.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "rules/syntax/functions.h"
#include "rules/syntax/lexer.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

Expression literal_of(Json value) { return {.literal = Operand(std::move(value))}; }

void check_nesting(int depth) {
  if (depth > kMaxNesting) {
    reject_recipe(fmt::format("this expression is nested more than {} deep", kMaxNesting));
  }
}

Expression number_literal(std::string text) {
  std::erase(text, '_');
  const bool is_hex = lower_case(text).starts_with("0x");
  if (const auto whole = is_hex ? parse_digits(text.substr(2), 16) : parse_digits(text))
    return literal_of(*whole);
  if (const std::optional<double> real = parse_float(text)) return literal_of(*real);
  reject_recipe(fmt::format("{} is not a number", text));
}

// Recursive descent, a method for each level of precedence.
class ExpressionParser {
 public:
  ExpressionParser(std::string_view text, size_t offset)
      : text_(text), next_(read_token(text, offset)) {}

  size_t offset() const { return next_.start; }

  Expression parse() {
    check_nesting(++nesting_);
    Expression value = parse_or();
    if (accept("if")) {
      Expression condition = parse_or();
      expect("else");
      value = node(Kind::conditional, "", std::move(condition), std::move(value), parse());
    }
    --nesting_;
    return value;
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    std::string help;
    if (next_.text == "=") help = "compare with ==";
    if (next_.text == "&&" || next_.text == "||" || next_.text == "!") help = "write and, or, not";
    if (next_.text == "$") help = "inside an expression, write a name bare, without ${...}";
    if (next_.text == "\\") help = "inside an expression, group 1 is $1";
    if (next_.text == "for") help = "expressions have no loops; range(...) gives a list";
    const std::string found = next_.kind == Token::Kind::end ? "its end" : "'" + next_.text + "'";
    reject_recipe(fmt::format("expected {} in this expression, but found {}", wanted, found), help);
  }

 private:
  using Kind = Expression::Kind;
  using Level = Expression (ExpressionParser::*)();

  static Expression of_parts(Kind kind, std::string text, std::vector<Expression> parts) {
    Expression result{.kind = kind, .text = std::move(text), .parts = std::move(parts)};
    for (const Expression& part : result.parts) {
      result.depth = std::max(result.depth, part.depth + 1);
    }
    check_nesting(result.depth);
    return result;
  }

  template <class... Parts>
  static Expression node(Kind kind, std::string text, Parts... parts) {
    std::vector<Expression> list;
    (list.push_back(std::move(parts)), ...);
    return of_parts(kind, std::move(text), std::move(list));
  }

  Token take() { return std::exchange(next_, read_token(text_, next_.end)); }

  bool next_is(std::initializer_list<std::string_view> choices) const {
    return next_.kind != Token::Kind::string &&
           std::ranges::find(choices, next_.text) != choices.end();
  }

  bool accept(std::string_view word) {
    if (!next_is({word})) return false;
    take();
    return true;
  }

  void expect(std::string_view word) {
    if (!accept(word)) unexpected(fmt::format("'{}'", word));
  }

  Expression chain(Kind kind, std::initializer_list<std::string_view> operators, Level operand) {
    Expression left = (this->*operand)();
    while (next_is(operators)) {
      std::string symbol = take().text;
      Expression right = (this->*operand)();
      left = node(kind, std::move(symbol), std::move(left), std::move(right));
    }
    return left;
  }

  Expression nested(Level level) {
    check_nesting(++nesting_);
    Expression value = (this->*level)();
    --nesting_;
    return value;
  }

  Expression parse_or() { return chain(Kind::logical, {"or"}, &ExpressionParser::parse_and); }
  Expression parse_and() { return chain(Kind::logical, {"and"}, &ExpressionParser::parse_not); }

  Expression parse_not() {
    if (accept("not")) return node(Kind::unary, "not", nested(&ExpressionParser::parse_not));
    std::vector<Expression> parts;
    parts.push_back(parse_bit_or());
    std::string operators;
    while (next_is({"==", "!=", "<", "<=", ">", ">=", "in", "not"})) {
      const std::string symbol = take().text;
      if (symbol == "not") expect("in");
      operators += (operators.empty() ? "" : ",") + symbol;
      parts.push_back(parse_bit_or());
    }
    if (operators.empty()) return std::move(parts.front());
    return of_parts(Kind::comparison, operators, std::move(parts));
  }

  Expression parse_bit_or() { return chain(Kind::binary, {"|"}, &ExpressionParser::parse_bit_and); }
  Expression parse_bit_and() { return chain(Kind::binary, {"&"}, &ExpressionParser::parse_shift); }
  Expression parse_shift() {
    return chain(Kind::binary, {"<<", ">>"}, &ExpressionParser::parse_sum);
  }
  Expression parse_sum() { return chain(Kind::binary, {"+", "-"}, &ExpressionParser::parse_term); }
  Expression parse_term() {
    return chain(Kind::binary, {"*", "/", "//", "%", "@"}, &ExpressionParser::parse_factor);
  }

  Expression parse_factor() {
    if (next_is({"-", "+"})) {
      std::string symbol = take().text;
      return node(Kind::unary, std::move(symbol), nested(&ExpressionParser::parse_factor));
    }
    Expression base = parse_postfix();
    if (!accept("**")) return base;
    return node(Kind::binary, "**", std::move(base), nested(&ExpressionParser::parse_factor));
  }

  Expression parse_postfix() {
    Expression value = parse_atom();
    while (next_is({".", "["})) {
      if (accept(".")) {
        if (next_.kind != Token::Kind::word) unexpected("a name");
        value = node(Kind::attribute, take().text, std::move(value));
        if (next_is({"("})) {
          reject_recipe(fmt::format("expressions have no methods, such as .{}()", value.text),
                        "the functions are " + list_text(function_names(), SIZE_MAX));
        }
        continue;
      }
      take();
      std::vector<Expression> parts = parse_items("]", &ExpressionParser::parse_subscript);
      if (parts.empty()) reject_recipe("[] holds no index");
      parts.insert(parts.begin(), std::move(value));
      value = of_parts(Kind::subscript, "", std::move(parts));
    }
    return value;
  }

  Expression parse_subscript() {
    const auto bound = [&] { return next_is({":", ",", "]"}) ? literal_of(nullptr) : parse(); };
    Expression start = next_is({":"}) ? literal_of(nullptr) : parse();
    if (!accept(":")) return start;
    Expression stop = bound();
    Expression step = accept(":") ? bound() : literal_of(nullptr);
    return node(Kind::slice, "", std::move(start), std::move(stop), std::move(step));
  }

  std::vector<Expression> parse_items(std::string_view close, Level item) {
    std::vector<Expression> items;
    while (!next_is({close})) {
      items.push_back((this->*item)());
      if (!accept(",")) break;
    }
    expect(close);
    return items;
  }

  Expression parse_atom() {
    if (next_.kind == Token::Kind::number) return number_literal(take().text);
    if (next_.kind == Token::Kind::string) return literal_of(take().text);
    if (next_.kind == Token::Kind::word) return parse_word();
    if (accept("...")) return literal_of("...");
    if (accept("[")) return of_parts(Kind::list, "", parse_items("]", &ExpressionParser::parse));
    if (accept("{")) return parse_dict();
    if (!accept("(")) unexpected("a value");
    Expression first = parse();
    if (accept(")")) return first;
    if (!accept(",")) unexpected("')'");
    std::vector<Expression> tuple = parse_items(")", &ExpressionParser::parse);
    tuple.insert(tuple.begin(), std::move(first));
    return of_parts(Kind::list, "", std::move(tuple));
  }

  Expression parse_dict() {
    std::vector<Expression> parts;
    while (!next_is({"}"})) {
      parts.push_back(parse());
      expect(":");
      parts.push_back(parse());
      if (!accept(",")) break;
    }
    expect("}");
    return of_parts(Kind::dict, "", std::move(parts));
  }

  Expression parse_word() {
    if (next_is({"and", "or", "not", "in", "if", "else"})) unexpected("a value");
    std::string word = take().text;
    const std::string lower = lower_case(word);
    if (lower == "true" || lower == "false") return literal_of(lower == "true");
    if (word == "null" || word == "None") return literal_of(nullptr);
    if (!accept("(")) return {.kind = Kind::name, .text = std::move(word)};
    Expression call = of_parts(Kind::call, word, parse_items(")", &ExpressionParser::parse));
    check_call(call);
    return call;
  }

  std::string_view text_;
  Token next_;
  int nesting_ = 0;
};

}  // namespace

Expression parse_expression(std::string_view text) {
  ExpressionParser parser(text, 0);
  Expression expression = parser.parse();
  if (parser.offset() < text.size()) parser.unexpected("an operator");
  return expression;
}

Expression parse_expression_at(std::string_view text, size_t& offset) {
  ExpressionParser parser(text, offset);
  Expression expression = parser.parse();
  offset = parser.offset();
  return expression;
}

void collect_names(const Expression& expression, std::vector<std::string>& names) {
  if (expression.kind == Expression::Kind::name) names.push_back(expression.text);
  for (const Expression& part : expression.parts) collect_names(part, names);
}

bool is_identifier(std::string_view text) {
  return !text.empty() && !is_digit(text.front()) && std::ranges::all_of(text, is_word_character);
}

}  // namespace regraft
