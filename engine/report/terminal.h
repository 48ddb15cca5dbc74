#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace regraft {

// ANSI's numbers.
enum class Ink : uint8_t {
  plain = 0,
  bold = 1,
  faint = 2,
  red = 31,
  green,
  yellow,
  blue,
  cyan = 36
};

std::string inked(std::string_view text, Ink ink, bool color);

struct Cell {
  std::string text;  // Printable.
  Ink ink = Ink::plain;
  bool runs_on = false;  // Into the empty cells after it.
};
using TableRow = std::vector<Cell>;

// Lines up the columns. A cell that is far wider than the rest pushes only its own row.
std::string render_table(const std::vector<TableRow>& rows, bool color);

// At most `most_bytes` and an ellipsis, cut between characters.
std::string clipped(std::string_view text, size_t most_bytes);

}  // namespace regraft
