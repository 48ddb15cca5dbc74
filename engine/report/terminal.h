#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace regraft {

// ANSI's numbers.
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
  bool spans_columns = false;  // Into the empty cells after it.
};
using TableRow = std::vector<Cell>;

// Lines up the columns. A cell that is far wider than the rest pushes only its own row.
std::string render_table(const std::vector<TableRow>& rows, bool color);

// At most `max_bytes` and an ellipsis, cut between characters.
std::string truncated(std::string_view text, size_t max_bytes);

}  // namespace regraft
