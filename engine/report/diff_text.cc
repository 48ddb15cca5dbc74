#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "engine/core/text.h"
#include "engine/report/changes.h"
#include "engine/report/render.h"
#include "engine/report/terminal.h"

namespace regraft {
namespace {

constexpr int64_t kMaxRowsPerRole = 4;
constexpr size_t kMaxEntryRows = 12;

std::string element_text(int64_t elements) {
  if (elements < 1000) return std::to_string(elements);
  double number = static_cast<double>(elements) / 1000;
  size_t power = 0;
  for (; number >= 999.95 && power < 3; ++power) number /= 1000;
  return fmt::format("{:.1f} {}", number, "KMBT"[power]);
}

std::string heading_text(const Report& report, const TextStyle& style) {
  std::string text;
  for (const std::string& line : split(report.description, '\n')) {
    if (!line.empty()) text += colorize(printable(line), Color::bold, style.color) + '\n';
  }
  text += render_checkpoints(report.checkpoints, style);
  for (const std::string& note : report.notes) text += "note: " + printable(note) + '\n';
  return text;
}

Color marker_color(char marker) {
  constexpr std::array kColors = {Color::yellow, Color::cyan, Color::green, Color::red,
                                  Color::plain};
  return kColors[std::string_view("~>+-=").find(marker)];
}

TableRow change_row(const ChangeLine& line) {
  const Color text_color = marker_color(line.marker);
  const std::string left =
      line.omitted > 0 ? fmt::format("... and {} more (see -v)", line.omitted) : line.left;
  const Cell names = {fmt::format("{} {}", line.marker, left), text_color};
  const Cell locations = {line.locations, Color::faint};
  if (line.marker == '+' && !line.shapes.empty()) {
    return {names, {line.shapes + "  " + line.actions, Color::plain, true}, {}, {}, locations};
  }
  return {names,
          {line.right.empty() ? "" : "-> " + line.right, text_color},
          {line.shapes},
          {line.actions},
          locations};
}

std::string tensor_text(const std::string& name, DType dtype, const Shape& shape) {
  return fmt::format("{} {} {}", printable(name), dtype_name(dtype), shape_text(shape));
}

// Lists every tensor, with its state after each rule that changed it.
std::string histories_text(const Report& report, bool color) {
  std::string text;
  for (const TensorRow& tensor : report.tensors) {
    const char marker = "=>~+"[static_cast<size_t>(tensor.status)];
    const std::string state = tensor_text(tensor.name, tensor.dtype, tensor.shape);
    text += colorize(fmt::format("{} {}", marker, state), marker_color(marker), color);
    text += tensor.tied_to ? ", tied to " + printable(*tensor.tied_to) + '\n' : "\n";
    if (tensor.status == Status::kept && tensor.steps.empty()) continue;

    std::vector<TableRow> rows;
    for (const OriginRow& origin : tensor.from) {
      rows.push_back({{"    from", Color::faint},
                      {tensor_text(origin.name, origin.dtype, origin.shape)},
                      {origin.partial ? "part of it reaches no output" : ""}});
    }
    for (const StepRow& step : tensor.steps) {
      rows.push_back(
          {{fmt::format("    {} {}", step.action, location_text(report, step.span)), Color::faint},
           {tensor_text(step.name, step.dtype, step.shape)},
           {printable(step.note)}});
    }
    text += render_table(rows, color);
  }
  std::vector<TableRow> rows;
  for (const DroppedRow& dropped : report.dropped) {
    ChangeLine line = change_of(report, dropped);
    line.left = tensor_text(dropped.tensor.name, dropped.tensor.dtype, dropped.tensor.shape);
    rows.push_back(change_row(line));
  }
  return text + render_table(rows, color);
}

std::string entries_text(const Report& report, const TextStyle& style) {
  // Both are indexed by EntryRow::Change.
  constexpr std::string_view kEntryMarkers = "-+~==>";
  constexpr std::array kVerbs = {
      "", "set", "follows the weights", "carried, although stale", "carried", "becomes"};
  std::vector<TableRow> rows;
  for (const EntryRow& entry : report.entries) {
    if (!style.verbose && rows.size() == kMaxEntryRows) {
      rows.push_back(
          {{fmt::format("... and {} more (see -v)", report.entries.size() - rows.size())}});
      break;
    }
    const auto change = static_cast<size_t>(entry.change);
    const char marker = kEntryMarkers[change];
    std::string note = kVerbs[change];
    const char* joint = entry.change == EntryRow::Change::moved ? " " : ": ";
    note += (note.empty() || entry.note.empty() ? "" : joint) + entry.note;
    rows.push_back(
        {{fmt::format("{} {} {}", marker, entry.kind, printable(entry.name)), marker_color(marker)},
         {printable(style.verbose ? note : truncated(note, 120))}});
  }
  return render_table(rows, style.color);
}

// A partial share is never rounded to 0% or 100%.
std::string share_text(double share) {
  if (share >= 1) return "All";
  if (share <= 0) return "None";
  if (share < 0.001) return "Under 0.1%";
  return fmt::format("{:.1f}%", std::min(share * 100, 99.9));
}

std::string totals_text(const Report& report) {
  std::string text;
  if (!report.tensors.empty()) {
    const bool has_target = std::ranges::find(report.checkpoints, "target", &CheckpointRow::role) !=
                            report.checkpoints.end();
    // With errors, the output may hold only some of the target.
    text += fmt::format("{} of the {}'s parameters come from the source.\n",
                        share_text(report.copied_share),
                        has_target && report.ok() ? "target" : "output");
  }
  text += summary_text(summarize(report)) + '.';
  if (!report.ok()) return text + '\n';

  text += " Writes " + size_text(report.output_bytes);
  if (report.memory_bytes > 0) {
    text += fmt::format("; needs about {} of memory", size_text(report.memory_bytes));
  }
  if (!report.device.empty()) text += "; computes on " + printable(report.device);
  text += ".\n";
  if (const std::optional<Reversibility>& reversibility = report.reversibility) {
    if (reversibility->reversible) return text + "Reversible.\n";
    const std::string location = location_text(report, reversibility->span);
    text += fmt::format("Not reversible: {}{}.\n", printable(reversibility->reason),
                        location.empty() ? "" : " (" + location + ")");
  }
  return text;
}

}  // namespace

Summary summarize(const Report& report) {
  const auto count = [&](Status status) {
    return std::ranges::count(report.tensors, status, &TensorRow::status);
  };
  return {count(Status::kept), count(Status::renamed), count(Status::changed),
          count(Status::initialized), std::ssize(report.dropped)};
}

std::string summary_text(const Summary& summary) {
  return fmt::format("{} kept, {} renamed, {} changed, {} initialized, {} dropped", summary.kept,
                     summary.renamed, summary.changed, summary.initialized, summary.dropped);
}

std::string render_checkpoints(std::span<const CheckpointRow> checkpoints, const TextStyle& style) {
  std::vector<TableRow> rows;
  for (size_t start = 0, end = 0; start < checkpoints.size(); start = end) {
    while (end < checkpoints.size() && checkpoints[end].role == checkpoints[start].role) ++end;
    for (size_t i = start; i < end; ++i) {
      const CheckpointRow& row = checkpoints[i];
      if (!style.verbose && i - start == kMaxRowsPerRole && i + 1 < end) {
        rows.push_back({{}, {fmt::format("and {} more", end - i)}});
        break;
      }
      std::string entry = row.entry.empty() || row.entry == "/" ? "" : ", " + row.entry;
      if (!row.revision.empty()) entry += ", commit " + row.revision.substr(0, 10);
      const std::string kind = row.format.empty() ? "" : fmt::format("({}{})", row.format, entry);
      const char* gap = row.path.empty() || kind.empty() ? "" : " ";
      rows.push_back({{printable(row.role), Color::faint},
                      {printable(row.path + gap + kind)},
                      {counted(row.tensors, "tensor")},
                      {element_text(row.elements)},
                      {size_text(row.size_bytes)}});
    }
  }
  return render_table(rows, style.color);
}

std::string position_text(const Report& report) {
  const PositionRow& row = report.position.value();
  if (!row.pending) return "FAILED: its place is not known";
  const std::string place = row.at.value_or("the first version");
  if (has_errors(report.diagnostics)) return "FAILED, at " + place;
  if (report.planned && row.pending->empty())
    return (report.written ? "stamped at " : "would be stamped at ") + place;
  if (report.planned)
    return (report.written ? "upgraded from " : "would be upgraded from ") + place;
  if (row.pending->empty()) return "up to date";
  return fmt::format("{} behind, at {}", counted(std::ssize(*row.pending), "step"), place);
}

std::string render_diff(const Report& report, const TextStyle& style) {
  if (!report.planned) return {};
  std::string changes;
  if (style.verbose) {
    changes = histories_text(report, style.color);
  } else {
    std::vector<TableRow> rows;
    for (const ChangeLine& line : folded_changes(report, style.max_lines)) {
      rows.push_back(change_row(line));
    }
    changes = render_table(rows, style.color);
  }
  changes += entries_text(report, style);
  if (report.plan_changes) {
    changes =
        report.plan_changes->empty()
            ? "The edit changes no line of the diff, but the diff does not show every argument.\n"
            : "The edit changes these lines of the diff:\n";
    for (const std::string& line : *report.plan_changes)
      changes += colorize(line, marker_color(line.front()), style.color) + '\n';
  }

  std::string text = heading_text(report, style);
  for (const std::string& part : {changes, totals_text(report)}) {
    text += (text.empty() || part.empty() ? "" : "\n") + part;
  }
  return text;
}

}  // namespace regraft
