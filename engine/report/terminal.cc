#include "engine/report/terminal.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/unicode.h"

namespace regraft {
namespace {

constexpr size_t kColumnGap = 2;
constexpr size_t kMaxPadding = 20;  // How much wider than its median cell a column may be.

// Where each column starts. The last cell of a row may be of any width, so it is not counted.
std::vector<size_t> column_starts(const std::vector<TableRow>& rows) {
  std::vector<std::vector<size_t>> widths;
  for (const TableRow& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      if (!row[i].text.empty() && !row[i].spans_columns)
        widths[i].push_back(text_width(row[i].text));
    }
  }
  std::vector<size_t> starts = {0};
  for (std::vector<size_t>& column : widths) {
    size_t width = 0;
    if (!column.empty()) {
      std::ranges::sort(column);
      const size_t most = column[column.size() / 2] + kMaxPadding;
      width = *(std::ranges::upper_bound(column, most) - 1) + kColumnGap;
    }
    starts.push_back(starts.back() + width);
  }
  return starts;
}

}  // namespace

std::string colorize(std::string_view text, Color text_color, bool color) {
  if (!color || text_color == Color::plain) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(text_color), text);
}

std::string render_table(const std::vector<TableRow>& rows, bool color) {
  const std::vector<size_t> starts = column_starts(rows);
  std::string text;
  for (const TableRow& row : rows) {
    size_t column = 0;
    for (size_t i = 0; i < row.size(); ++i) {
      if (row[i].text.empty()) continue;
      const size_t start = std::max(starts[i], column == 0 ? 0 : column + kColumnGap);
      text.append(start - column, ' ').append(colorize(row[i].text, row[i].text_color, color));
      column = start + text_width(row[i].text);
    }
    text += '\n';
  }
  return text;
}

std::string truncated(std::string_view text, size_t max_bytes) {
  if (text.size() <= max_bytes) return std::string(text);
  while (max_bytes > 0 && (text[max_bytes] & 0xc0) == 0x80) --max_bytes;
  return std::string(text.substr(0, max_bytes)) + "...";
}

}  // namespace regraft
