#include "engine/report/json_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "engine/core/json.h"
#include "engine/core/text.h"
#include "engine/report/render.h"

namespace regraft {
namespace {

std::string text_or_null(std::string_view text) {
  return text.empty() ? "null" : json_string(text);
}

std::string location_json(const Span& span, std::string_view default_file = {}) {
  return fmt::format(R"("file": {}, "line": {})",
                     text_or_null(span.file ? std::string_view(span.file->path) : default_file),
                     span.line > 0 ? std::to_string(span.line) : "null");
}

template <class Row>
std::string tensor_fields_json(const Row& row) {
  return fmt::format(R"("name": {}, "dtype": "{}", "shape": {})", json_string(row.name),
                     dtype_name(row.dtype), shape_text(row.shape));
}

std::string steps_json(const TensorRow& tensor) {
  std::vector<std::string> steps;
  steps.reserve(tensor.steps.size());
  for (const StepRow& step : tensor.steps) {
    steps.push_back(fmt::format(R"({{"action": {}, {}, {}, "note": {}}})", json_string(step.action),
                                location_json(step.span), tensor_fields_json(step),
                                text_or_null(step.note)));
  }
  return fmt::format(R"(, "steps": [{}])", fmt::join(steps, ", "));
}

std::string tensor_json(const TensorRow& tensor, bool with_steps) {
  constexpr std::array kStatuses = {"kept", "renamed", "changed", "initialized"};
  std::vector<std::string> from;
  std::vector<std::string> partial;
  for (const OriginRow& origin : tensor.from) {
    from.push_back(json_string(origin.name));
    if (origin.partial) partial.push_back(from.back());
  }
  std::vector<int> lines;
  for (const StepRow& step : tensor.steps) {
    const int line = step.span.line;
    if (line > 0 && std::ranges::find(lines, line) == lines.end()) lines.push_back(line);
  }
  std::string json = fmt::format(
      R"({{{}, "status": "{}", "from": [{}], "lines": [{}])", tensor_fields_json(tensor),
      kStatuses[static_cast<size_t>(tensor.status)], fmt::join(from, ", "), fmt::join(lines, ", "));
  if (!partial.empty()) json += fmt::format(R"(, "partial": [{}])", fmt::join(partial, ", "));
  if (tensor.tied_to) json += R"(, "tied": )" + json_string(*tensor.tied_to);
  return json + (with_steps ? steps_json(tensor) : "") + '}';
}

std::string dropped_json(const DroppedRow& row) {
  return fmt::format(R"({{{}, {}, "action": {}, "note": {}}})", tensor_fields_json(row.tensor),
                     location_json(row.span), json_string(row.action), text_or_null(row.note));
}

std::string entry_json(const EntryRow& row) {
  constexpr std::array kChanges = {"dropped",       "set",     "followed",
                                   "carried-stale", "carried", "moved"};
  return fmt::format(R"({{"kind": {}, "name": {}, "change": "{}", "note": {}}})",
                     json_string(row.kind), json_string(row.name),
                     kChanges[static_cast<size_t>(row.change)], text_or_null(row.note));
}

std::string checkpoint_json(const CheckpointRow& row) {
  return fmt::format(R"({{"role": {}, "path": {}, "format": {}, "entry": {}, )"
                     R"("tensors": {}, "elements": {}, "bytes": {}{}}})",
                     json_string(row.role), text_or_null(row.path), text_or_null(row.format),
                     text_or_null(row.entry), row.tensors, row.elements, row.size_bytes,
                     row.revision.empty() ? "" : R"(, "revision": )" + json_string(row.revision));
}

std::string diagnostic_json(const Diagnostic& diagnostic, const std::string& recipe) {
  const Span& span = diagnostic.span;
  return fmt::format(
      R"({{"severity": "{}", "code": "{}", "message": {}, "tensor": {}, {}, "column": {}, )"
      R"("help": {}}})",
      diagnostic.severity == Severity::error ? "error" : "warning", code_name(diagnostic.code),
      json_string(diagnostic.message), diagnostic.tensor ? json_string(*diagnostic.tensor) : "null",
      location_json(span, recipe), span.line > 0 ? std::to_string(span.column) : "null",
      text_or_null(diagnostic.help));
}

std::string reversibility_json(const std::optional<Reversibility>& reversibility) {
  if (!reversibility) return "null";
  return fmt::format(R"({{"reversible": {}, "reason": {}, {}}})", reversibility->reversible,
                     text_or_null(reversibility->reason), location_json(reversibility->span));
}

std::string position_json(const PositionRow& row) {
  Json position = {{"path", row.path}};
  if (row.pending)
    position.update({{"at", row.at ? Json(*row.at) : Json()}, {"pending", *row.pending}});
  return dump_json(position);
}

}  // namespace

void begin_json_report(std::ostream& out, const Report& report, bool ok, bool with_steps) {
  out << fmt::format("{{\"version\": 1, \"ok\": {}, \"written\": {},\n", ok, report.written);
  write_json_list(out, "checkpoints", report.checkpoints, checkpoint_json);
  write_json_list(out, "tensors", report.tensors,
                  [&](const TensorRow& row) { return tensor_json(row, with_steps); });
  write_json_list(out, "dropped", report.dropped, dropped_json);
  write_json_list(out, "diagnostics", report.diagnostics,
                  [&](const Diagnostic& row) { return diagnostic_json(row, report.recipe); });
  const Summary summary = summarize(report);
  out << fmt::format(R"( "summary": {{"kept": {}, "renamed": {}, "changed": {}, )"
                     R"("initialized": {}, "dropped": {}}},)"
                     "\n",
                     summary.kept, summary.renamed, summary.changed, summary.initialized,
                     summary.dropped);
}

void write_json(std::ostream& out, const Report& report, bool with_steps) {
  begin_json_report(out, report, report.ok(), with_steps);
  write_json_list(out, "entry_changes", report.entries, entry_json);
  write_json_list(out, "notes", report.notes, json_string);
  if (report.plan_changes) write_json_list(out, "plan_changes", *report.plan_changes, json_string);
  if (report.position) out << R"( "position": )" << position_json(*report.position) << ",\n";
  out << fmt::format(R"( "recipe": {}, "description": {},)"
                     "\n"
                     R"( "copied_share": {}, "output_bytes": {}, "memory_bytes": {}, "device": {},)"
                     "\n"
                     R"( "reversibility": {}}})"
                     "\n",
                     text_or_null(report.recipe), text_or_null(report.description),
                     report.copied_share, report.output_bytes, report.memory_bytes,
                     text_or_null(report.device), reversibility_json(report.reversibility));
}

void write_json(std::ostream& out, std::span<const Report> reports, bool with_steps) {
  Report all;
  for (const Report& report : reports) {
    all.is_behind |= report.is_behind;
    all.diagnostics.insert(all.diagnostics.end(), report.diagnostics.begin(),
                           report.diagnostics.end());
  }
  begin_json_report(out, all, all.ok(), with_steps);
  out << " \"reports\": [\n";
  for (const Report& report : reports) {
    if (&report != reports.data()) out << ',';
    write_json(out, report, with_steps);
  }
  out << "]}\n";
}

}  // namespace regraft
