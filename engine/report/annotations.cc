#include <fmt/format.h>

#include <algorithm>

#include "engine/core/text.h"
#include "engine/report/diagnostic_groups.h"
#include "engine/report/render.h"
#include "engine/report/terminal.h"

namespace regraft {
namespace {

std::string percent_encoded(std::string_view text, std::string_view special) {
  std::string encoded;
  for (const char c : text) {
    if (special.find(c) == std::string_view::npos) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<int>(c));
    }
  }
  return encoded;
}

std::string property_text(std::string_view text) { return percent_encoded(printable(text), "%:,"); }

}  // namespace

std::string annotation(std::string_view level, std::string_view title, std::string_view file,
                       const Span& span, std::string_view message) {
  if (span.file) file = span.file->path;
  while (file.starts_with("./")) file.remove_prefix(2);
  std::string location = file.empty() ? "" : "file=" + property_text(file) + ',';
  if (span.line > 0) {
    location += fmt::format("line={},col={},endColumn={},", span.line, span.column,
                            span.column + std::max(span.length, 1) - 1);
  }
  return fmt::format("::{} {}title={}::{}\n", level, location, property_text(title),
                     percent_encoded(truncated(message, 4000), "%\n"));
}

std::string render_annotations(const Report& report) {
  std::string text;
  for (const auto& [diagnostic, others] : group_diagnostics(report.diagnostics)) {
    std::string message = printable(diagnostic->message);
    if (!diagnostic->help.empty()) message += "\nhelp: " + printable(diagnostic->help);
    for (const std::string& rule : diagnostic->rules) message += "\n  - " + printable(rule);
    if (!others.empty()) message += "\nnote: " + others;
    text += annotation(diagnostic->severity == Severity::error ? "error" : "warning",
                       code_name(diagnostic->code), report.recipe, diagnostic->span, message);
  }
  if (report.planned && report.ok()) {
    text += annotation("notice", "plan", report.recipe, {}, summary_text(summarize(report)));
  }
  return text;
}

}  // namespace regraft
