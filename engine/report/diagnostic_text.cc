#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "engine/core/text.h"
#include "engine/core/unicode.h"
#include "engine/report/diagnostic_groups.h"
#include "engine/report/render.h"
#include "engine/report/terminal.h"

namespace regraft {
namespace {

constexpr size_t kExcerptBytes = 100;  // Before, within and after the span.
constexpr size_t kMaxMessageBytes = 2000;

// Each file is split into lines once, however many diagnostics point into it.
using SourceLines = std::map<const TextFile*, std::vector<std::string>>;

std::string excerpt_text(const Span& span, SourceLines& files, Color text_color, bool color) {
  if (!span.file) return {};
  const std::string path = printable(span.file->path);
  if (span.line <= 0) return fmt::format(" {} {}\n", colorize("-->", Color::blue, color), path);

  std::vector<std::string>& lines = files[span.file.get()];
  if (lines.empty()) lines = split(span.file->text, '\n');
  std::string_view line;
  if (span.line <= std::ssize(lines)) line = lines[span.line - 1];
  const size_t start = std::min<size_t>(std::max(span.column, 1) - 1, line.size());
  size_t cut = start > kExcerptBytes ? start - kExcerptBytes : 0;
  while (cut < start && (line[cut] & 0xc0) == 0x80) ++cut;
  const std::string before = (cut > 0 ? "..." : "") + printable(line.substr(cut, start - cut));
  const std::string marked = printable(truncated(line.substr(start, span.length), kExcerptBytes));
  const std::string shown = before + printable(truncated(line.substr(start), 2 * kExcerptBytes));

  const std::string number = std::to_string(span.line);
  const std::string margin(number.size(), ' ');
  const std::string carets(std::max<size_t>(text_width(marked), 1), '^');
  return fmt::format("{}{} {}:{}:{}\n{} {}\n{} {}{}\n", margin, colorize("-->", Color::blue, color),
                     path, number, start + 1, colorize(number + " |", Color::blue, color), shown,
                     colorize(margin + " |", Color::blue, color),
                     std::string(text_width(before), ' '), colorize(carets, text_color, color));
}

}  // namespace

std::string render_diagnostics(std::span<const Diagnostic> diagnostics, const TextStyle& style) {
  std::vector<DiagnosticGroup> groups;
  if (style.verbose) {
    for (const Diagnostic& diagnostic : diagnostics) groups.push_back({&diagnostic});
  } else {
    groups = group_diagnostics(diagnostics);
  }

  SourceLines lines;
  std::string text;
  const auto add_line = [&](std::string_view label, Color text_color, std::string_view message) {
    text += fmt::format("{}: {}\n", colorize(label, text_color, style.color),
                        printable(truncated(message, kMaxMessageBytes)));
  };
  for (const auto& [diagnostic, others] : groups) {
    const bool is_error = diagnostic->severity == Severity::error;
    const Color text_color = is_error ? Color::red : Color::yellow;
    if (!text.empty()) text += '\n';
    add_line(fmt::format("{}[{}]", is_error ? "error" : "warning", code_name(diagnostic->code)),
             text_color, diagnostic->message);
    text += excerpt_text(diagnostic->span, lines, text_color, style.color);
    if (!diagnostic->help.empty()) add_line("help", Color::cyan, diagnostic->help);
    for (const std::string& rule : diagnostic->rules) text += "  - " + printable(rule) + '\n';
    if (!others.empty()) add_line("note", Color::bold, others);
  }
  return text;
}

}  // namespace regraft
