#include "frontends/cli/console.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iostream>

#include "engine/compare/compare.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/platform/process.h"
#include "engine/storage/storage.h"
#include "frontends/cli/arguments.h"
#include "frontends/cli/signals.h"

namespace regraft::cli {
namespace {

bool is_terminal(int descriptor) {
  return isatty(descriptor) != 0 && environment_variable("TERM") != "dumb";
}

}  // namespace

Console::Console(const std::vector<std::string>& words) {
  const std::vector<std::string> forms = split(kReportOption.value, '|');
  for (size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    const std::string word =
        words[i] == "--report" && i + 1 < words.size() ? "--report=" + words[i + 1] : words[i];
    for (size_t form = 0; form < forms.size(); ++form) {
      if (word == "--report=" + forms[form]) form_ = static_cast<Form>(form);
    }
  }
}

void Console::configure(const Arguments& arguments) {
  arguments.forbid_together("verbose", "quiet");
  color_ = arguments.text("color").value_or("auto");
  verbose_ = arguments.has("verbose");
  quiet_ = arguments.has("quiet");
}

bool Console::shows_progress() const { return !quiet_ && is_terminal(STDERR_FILENO); }

TextStyle Console::style_for(int descriptor) const {
  const bool fitting = is_terminal(descriptor) && environment_variable("NO_COLOR").empty();
  return {.color = color_ == "always" || (color_ == "auto" && fitting), .verbose = verbose_};
}

void Console::flush() {
  if (std::cout.flush()) return;
  lost_output_ = lost_output_ || errno != EPIPE;
  std::cout.clear();
}

void Console::print(std::string_view text) {
  std::cout << text;
  flush();
}

void Console::remark(std::string_view line) {
  if (form_ == Form::text && !quiet_) print(printable(line) + '\n');
}

void Console::show_diagnostics(std::span<const Diagnostic> diagnostics) {
  Diagnostics errors;
  if (quiet_) {
    std::ranges::copy_if(diagnostics, std::back_inserter(errors),
                         [](const Diagnostic& one) { return one.severity == Severity::error; });
    diagnostics = errors;
  }
  if (diagnostics.empty()) return;
  std::cerr << (plan_is_shown_ && !quiet_ ? "\n" : "")
            << render_diagnostics(diagnostics, style_for(STDERR_FILENO));
}

void Console::show_plan(const Report& report) {
  if (form_ != Form::text) return;
  if (report.planned && !plan_is_shown_) {
    if (!quiet_) print(render_diff(report, style_for(STDOUT_FILENO)));
    plan_is_shown_ = true;
  }
  const std::span<const Diagnostic> all = report.diagnostics;
  show_diagnostics(all.subspan(std::min(diagnostics_shown_, all.size())));
  diagnostics_shown_ = all.size();
}

void Console::show(const Report& report) {
  if (form_ == Form::text) {
    show_plan(report);
    diagnostics_shown_ = 0;
  } else if (form_ == Form::json) {
    write_json(std::cout, report, verbose_);
    flush();
  } else {
    show({&report, 1});
  }
}

void Console::conclude(std::string_view sentence) {
  if (form_ == Form::markdown) print(std::string(sentence) + '\n');
  remark(sentence);
}

void Console::show_notes(const Report& report) {
  std::string text;
  for (const std::string& note : report.notes) {
    remark(note);
    text += (text.empty() ? "" : "\n") + printable(note);
  }
  if (text.empty()) return;
  if (form_ == Form::markdown) print(markdown_block(text, "text", kMaxCommentBytes / 8));
  if (form_ == Form::github) print(annotation("notice", "verify", report.recipe, {}, text));
}

void Console::show_line(const Report& report, std::string_view line) {
  if (form_ != Form::text) return;
  if (!report.ok() || !quiet_) print(printable(line) + '\n');
  if (verbose_ && report.planned)
    print(render_diff(report, {.color = style_for(STDOUT_FILENO).color}) + '\n');
  show_diagnostics(report.diagnostics);
}

void Console::show_gathered(std::span<const Report> reports) {
  if (form_ != Form::text) show(reports);
}

void Console::show(std::span<const Report> reports, bool with_diffs) {
  switch (form_) {
    case Form::text:
      for (const Report& report : reports) {
        std::string line = fmt::format("{} {}", report.ok() ? "ok    " : "FAILED", report.recipe);
        if (report.planned) line += ": " + summary_text(summarize(report));
        remark(line);
        if (verbose_ || (with_diffs && !quiet_ && report.planned))
          print(render_diff(report, {.color = style_for(STDOUT_FILENO).color}) + '\n');
        show_diagnostics(report.diagnostics);
      }
      break;
    case Form::json:
      write_json(std::cout, reports, verbose_);
      flush();
      break;
    case Form::markdown:
      print(render_markdown(reports, verbose_));
      break;
    case Form::github:
      for (const Report& report : reports) print(render_annotations(report));
      break;
  }
}

void Console::show(const Verdict& verdict) {
  if (prints_json() && !verdict.json.is_null()) {
    print(verdict.json.dump(-1, ' ', true) + '\n');
  } else {
    show(verdict.report);
    show_notes(verdict.report);
  }
}

void Console::show(const Comparison& comparison) {
  switch (form_) {
    case Form::text:
      if (!quiet_) print(render_comparison(comparison, style_for(STDOUT_FILENO)));
      break;
    case Form::json:
      write_json(std::cout, comparison);
      flush();
      break;
    case Form::markdown:
      print(render_markdown(comparison));
      break;
    case Form::github:
      print(render_annotations(comparison));
      break;
  }
}

void deliver_text(std::string_view text, const Arguments& arguments, Console& console,
                  bool replaceable) {
  const std::string output = arguments.text("output").value_or("-");
  if (output == "-") return console.print(text);
  if (Location(output).exists() && !replaceable && !arguments.has("force")) {
    throw BadInput(output + " exists", "choose another name, or replace it with --force");
  }
  defer_stop_signals();
  write_small_file(output, text);
}

}  // namespace regraft::cli
