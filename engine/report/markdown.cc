#include <fmt/format.h>

#include <algorithm>

#include "engine/core/text.h"
#include "engine/report/render.h"
#include "engine/report/terminal.h"

namespace regraft {
namespace {

constexpr size_t kMaxLineBytes = 400;
constexpr size_t kMinSectionBytes = 6000;
constexpr size_t kLastLines = 3;  // The totals.

std::string enclosing_backticks(std::string_view text, size_t min_length) {
  size_t run = 0;
  for (const char c : text) {
    run = c == '`' ? run + 1 : 0;
    min_length = std::max(min_length, run + 1);
  }
  return std::string(min_length, '`');
}

std::string markdown_code(std::string_view text) {
  const std::string shown = truncated(printable(text), kMaxLineBytes / 2);
  const std::string ticks = enclosing_backticks(shown, 1);
  return fmt::format("{0}{1}{2}{1}{0}", ticks, ticks.size() > 1 ? " " : "", shown);
}

std::string verdict_text(const Report& report) {
  const auto errors =
      std::ranges::count(report.diagnostics, Severity::error, &Diagnostic::severity);
  const auto warnings = std::ssize(report.diagnostics) - errors;
  const std::string verdict = errors > 0 ? counted(errors, "error") : "no errors";
  return warnings > 0 ? verdict + ", " + counted(warnings, "warning") : verdict;
}

std::string markdown_section(const Report& report, bool verbose, size_t max_bytes) {
  const TextStyle style = {.verbose = verbose, .max_lines = 100};
  std::string text = fmt::format("### {} {}: {}\n\n", report.ok() ? "✅" : "❌",
                                 report.recipe.empty() ? "migrate" : markdown_code(report.recipe),
                                 verdict_text(report));
  if (report.position)
    text += fmt::format("{}: {}\n\n", markdown_code(report.position->path),
                        markdown_code(position_text(report)));
  if (!report.diagnostics.empty()) {
    text += markdown_block(render_diagnostics(report.diagnostics, style), "text",
                           (max_bytes - text.size()) / 2);
  }
  if (report.planned) {
    text += markdown_block(render_diff(report, style), "diff", max_bytes - text.size());
  }
  return text;
}

}  // namespace

std::string markdown_block(std::string_view text, std::string_view language, size_t max_bytes) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  std::vector<std::string> lines = split(text, '\n');
  std::string fence = "```";
  for (std::string& line : lines) {
    line = truncated(line, kMaxLineBytes) + '\n';
    fence = enclosing_backticks(line, fence.size());
  }
  // Room for the fences, and for the line that says what was left out.
  size_t used = 2 * fence.size() + language.size() + 64;
  const auto fits = [&](const std::string& line) {
    if (used + line.size() > max_bytes) return false;
    used += line.size();
    return true;
  };
  size_t head = 0;
  size_t tail = lines.size();
  while (tail > 0 && lines.size() - tail < kLastLines && fits(lines[tail - 1])) --tail;
  while (head < tail && fits(lines[head])) ++head;

  std::string block = fmt::format("{}{}\n", fence, language);
  for (size_t i = 0; i < head; ++i) block += lines[i];
  if (head < tail) block += fmt::format("... {} more lines do not fit a comment\n", tail - head);
  for (size_t i = tail; i < lines.size(); ++i) block += lines[i];
  return block + fence + "\n\n";
}

std::string render_markdown(std::span<const Report> reports, bool verbose) {
  std::vector<const Report*> ordered;
  for (const Report& report : reports) ordered.push_back(&report);
  std::ranges::stable_partition(ordered, [](const Report* report) { return !report->ok(); });

  std::string text;
  for (size_t i = 0; i < ordered.size(); ++i) {
    const size_t room = kMaxCommentBytes - 100 - text.size();
    const size_t rest = ordered.size() - i;
    if (room < kMinSectionBytes) {
      return text + fmt::format("Not shown, for lack of room: {}.\n",
                                counted(static_cast<int64_t>(rest), "more report"));
    }
    text += markdown_section(*ordered[i], verbose, std::max(room / rest, kMinSectionBytes));
  }
  return text;
}

}  // namespace regraft
