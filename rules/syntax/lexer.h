#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/core/text.h"

namespace regraft {

struct Token {
  enum class Kind : uint8_t { end, number, string, word, symbol };
  Kind kind = Kind::end;
  std::string text;  // In a string, the escapes are resolved.
  size_t start = 0;
  size_t end = 0;
};

// The token of an expression at or after `offset`.
Token read_token(std::string_view text, size_t offset);

inline bool is_word_character(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

}  // namespace regraft
