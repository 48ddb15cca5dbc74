#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/compare/compare.h"
#include "engine/report/render.h"
#include "frontends/cli/arguments.h"
#include "frontends/driver/python_models.h"

namespace regraft::cli {

// Prints reports in the format that --report selects.
class Console {
 public:
  // Looks only for --report, so that even a usage error can be reported as JSON.
  explicit Console(const std::vector<std::string>& words);
  void configure(const Arguments& arguments);

  bool shows_progress() const;
  bool prints_json() const { return form_ == Form::json; }
  // Whether a write to standard output failed for a reason other than a closed pipe.
  bool lost_output() const { return lost_output_; }

  void print(std::string_view text);
  // Prints a status line, but only in text reports and not under --quiet.
  void remark(std::string_view line);
  // Prints a sentence that stands for a whole report, in text and in Markdown.
  void conclude(std::string_view sentence);

  // Prints a report's notes in every form but JSON.
  void show_notes(const Report& report);

  // In a text report, prints the diff now, before the output is written.
  void show_plan(const Report& report);
  // Prints whatever show_plan has not printed yet.
  void show(const Report& report);
  void show(std::span<const Report> reports, bool with_diffs = false);
  // In a text report, prints one checkpoint's line now. `show_gathered` prints the other forms.
  void show_line(const Report& report, std::string_view line);
  void show_gathered(std::span<const Report> reports);
  void show(const Comparison& comparison);
  void show(const Verdict& verdict);

 private:
  enum class Form : uint8_t { text, json, markdown, github };

  TextStyle style_for(int descriptor) const;
  void show_diagnostics(std::span<const Diagnostic> diagnostics);
  void flush();

  Form form_ = Form::text;
  std::string color_ = "auto";
  bool verbose_ = false;
  bool quiet_ = false;
  bool plan_is_shown_ = false;
  size_t diagnostics_shown_ = 0;
  bool lost_output_ = false;
};

// Writes a description or a recipe to --output, or to standard output without it. Overwriting a
// file needs --force, unless `replaceable` is true.
void deliver_text(std::string_view text, const Arguments& arguments, Console& console,
                  bool replaceable);

}  // namespace regraft::cli
