#pragma once

#include <cstdint>
#include <iosfwd>
#include <span>
#include <string>
#include <string_view>

#include "engine/report/report.h"

namespace regraft {

struct TextStyle {
  bool color = false;
  bool verbose = false;   // Nothing is folded or omitted.
  size_t max_lines = 40;  // The limit on tensor lines in a folded diff.
};

struct Summary {
  int64_t kept = 0;
  int64_t renamed = 0;
  int64_t changed = 0;
  int64_t initialized = 0;
  int64_t dropped = 0;
};

Summary summarize(const Report& report);
// "4 kept, 84 renamed, 108 changed, 2 initialized, 4 dropped"
std::string summary_text(const Summary& summary);

// For a report with a position: "up to date", "2 steps behind, at 1-rename" or "upgraded from
// 1-rename".
std::string position_text(const Report& report);

std::string render_checkpoints(std::span<const CheckpointRow> checkpoints, const TextStyle& style);
// The diff, without the diagnostics. Empty if nothing was planned.
std::string render_diff(const Report& report, const TextStyle& style = {});
// Shows each diagnostic with its line of the recipe and a caret.
std::string render_diagnostics(std::span<const Diagnostic> diagnostics,
                               const TextStyle& style = {});

// As schemas/report.schema.json says. `with_steps` adds each tensor's history.
void write_json(std::ostream& out, const Report& report, bool with_steps = false);
// One report that holds the diagnostics of all, and each of them under `reports`.
void write_json(std::ostream& out, std::span<const Report> reports, bool with_steps = false);

// The result is short enough for a pull-request comment.
std::string render_markdown(std::span<const Report> reports, bool verbose = false);
// GitHub's workflow commands.
std::string render_annotations(const Report& report);

// One GitHub workflow command. `level` is "error", "warning" or "notice". The message must be
// printable, apart from its line breaks.
std::string annotation(std::string_view level, std::string_view title, std::string_view file,
                       const Span& span, std::string_view message);

// GitHub takes 65,536 characters. The rest is left for a marker that a workflow may add.
inline constexpr size_t kMaxCommentBytes = 65'000;

// A fenced block that no text can break out of. Lines that do not fit are left out of its middle.
std::string markdown_block(std::string_view text, std::string_view language, size_t max_bytes);

}  // namespace regraft
