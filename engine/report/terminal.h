#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace regraft {

// The values are ANSI's SGR codes.
enum class Color : uint8_t {
  plain = 0,
  bold = 1,
  faint = 2,
  red = 31,
  green,
  yellow,
  blue,
  cyan = 36
};

std::string colorize(std::string_view text, Color text_color, bool color);

struct Cell {
  std::string text;  // Printable.
  Color text_color = Color::plain;
  bool spans_columns = false;  // It may extend into the empty cells after it.
};
using TableRow = std::vector<Cell>;

// Aligns the columns. A cell that is far wider than the others shifts only its own row.
std::string render_table(const std::vector<TableRow>& rows, bool color);

// Cuts longer text to `max_bytes`, at a character boundary, and adds an ellipsis.
std::string truncated(std::string_view text, size_t max_bytes);

}  // namespace regraft
