#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace regraft {

// Takes one character off `text`, which is not empty. If that is no UTF-8, takes one byte.
std::optional<char32_t> take_character(std::string_view& text);
void append_utf8(std::string& text, char32_t character);
// Whether it would move the cursor, turn the text around or not show at all.
bool is_invisible(char32_t character);
// The columns that printable text takes in a terminal, near enough.
size_t text_width(std::string_view text);

}  // namespace regraft
