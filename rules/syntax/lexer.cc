#include "rules/syntax/lexer.h"

#include <array>

#include "rules/syntax/reject.h"

namespace regraft {
namespace {

// Python keeps the backslash of an escape that it does not know, which suits patterns.
Token read_string(std::string_view text, size_t start) {
  Token token{.kind = Token::Kind::string, .start = start};
  for (size_t i = start + 1; i < text.size(); ++i) {
    if (text[i] == text[start]) {
      token.end = i + 1;
      return token;
    }
    if (text[i] == '\\' && i + 1 < text.size()) {
      const size_t known = std::string_view("\\'\"nt").find(text[i + 1]);
      if (known != std::string_view::npos) {
        token.text += "\\'\"\n\t"[known];
        ++i;
        continue;
      }
    }
    token.text += text[i];
  }
  reject_recipe("a string in this expression has no closing quote");
}

size_t end_of_number(std::string_view text, size_t i) {
  for (; i < text.size(); ++i) {
    const bool is_exponent_sign =
        (text[i] == '-' || text[i] == '+') && (text[i - 1] == 'e' || text[i - 1] == 'E');
    if (!is_word_character(text[i]) && text[i] != '.' && !is_exponent_sign) break;
  }
  return i;
}

}  // namespace

Token read_token(std::string_view text, size_t offset) {
  const size_t start = text.find_first_not_of(" \t\n\r", offset);
  if (start == std::string_view::npos) return {.start = text.size(), .end = text.size()};
  const auto token = [&](Token::Kind kind, size_t end) {
    return Token{kind, std::string(text.substr(start, end - start)), start, end};
  };
  const char first = text[start];
  const bool digit_follows = start + 1 < text.size() && is_digit(text[start + 1]);

  if (first == '\'' || first == '"') return read_string(text, start);
  if (is_digit(first) || (first == '.' && digit_follows)) {
    return token(Token::Kind::number, end_of_number(text, start + 1));
  }
  if (is_word_character(first) || (first == '$' && digit_follows)) {
    size_t end = start + 1;
    while (end < text.size() && is_word_character(text[end])) ++end;
    return token(Token::Kind::word, end);
  }
  constexpr std::array<std::string_view, 11> kLongSymbols = {
      "...", "**", "//", "==", "!=", "<=", ">=", "<<", ">>", "&&", "||"};
  for (const std::string_view symbol : kLongSymbols) {
    if (text.substr(start).starts_with(symbol)) {
      return token(Token::Kind::symbol, start + symbol.size());
    }
  }
  return token(Token::Kind::symbol, start + 1);
}

}  // namespace regraft
