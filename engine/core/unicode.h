#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace regraft {

// Removes the first character of `text`, which must not be empty, and returns it. If the text
// starts with invalid UTF-8, removes one byte and returns nothing.
std::optional<char32_t> take_character(std::string_view& text);
void append_utf8(std::string& text, char32_t character);
// Control, zero-width and text-direction characters. Printed raw, they could disguise a name.
bool is_invisible(char32_t character);
// The number of terminal columns that printable text takes.
size_t text_width(std::string_view text);

}  // namespace regraft
