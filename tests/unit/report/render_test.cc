#include "engine/report/render.h"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>

namespace regraft {
namespace {

Span line_of_recipe(int line, int column = 1, int length = 1) {
  static const auto file =
      std::make_shared<TextFile>(TextFile{"migrate.yaml", "rules:\n  - match: '层\\.qvk'\n"});
  return {file, line, column, length};
}

TensorRow made_by(const char* action, int line, OriginRow origin, std::string name, Shape shape) {
  const Status status = std::string(action) == "rename" ? Status::renamed : Status::changed;
  const StepRow step = {line_of_recipe(line), action, "", name, DType::float32, shape};
  return {std::move(name), DType::float32, std::move(shape), status, {std::move(origin)}, {step}};
}

Report layered_report(int layers) {
  Report report{.recipe = "migrate.yaml", .description = "v1 to v2", .planned = true};
  report.checkpoints = {{"source", "v1.pt", "torch", "model", 25, 124'400'000, 498'000'000}};
  for (int i = 0; i < layers; ++i) {
    for (const char* part : {"q", "k", "v"}) {
      report.tensors.push_back(made_by("split", 13,
                                       {fmt::format("h.{}.qkv", i), DType::float32, {6, 2}},
                                       fmt::format("b.{}.{}", i, part), {2, 2}));
    }
    report.tensors.push_back(made_by("rename", 11, {fmt::format("h.{}.ln", i), DType::float32, {2}},
                                     fmt::format("b.{}.norm", i + 1), {2}));
  }
  report.dropped = {{{"critic", DType::float32, {1}}, line_of_recipe(18), "drop"}};
  report.entries = {{"entry", "optimizer", EntryRow::Change::dropped}};
  report.copied_share = 0.99999;
  report.output_bytes = 499'000'000;
  return report;
}

// Names with no number and no separator, each with a shape of its own.
Report unfoldable_report(int tensors, size_t name_bytes) {
  Report report = layered_report(2);
  for (int i = 0; i < tensors; ++i) {
    std::string name = std::to_string(i);
    for (char& c : name) c = static_cast<char>(c - '0' + 'a');
    name.resize(name_bytes, '`');
    report.tensors.push_back(
        made_by("transpose", 20, {name, DType::float32, {i, 2}}, name, {2, i}));
  }
  return report;
}

TEST_CASE("the diff has a line for each kind of change") {
  CHECK(render_diff(layered_report(12)) == R"(v1 to v2
source  v1.pt (torch, model)  25 tensors  124.4 M  498 MB

~ h.{0..11}.qkv  -> b.{0..11}.{q,k,v}  [6, 2] -> 3 x [2, 2]  split   :13
> h.{0..11}.ln   -> b.{1..12}.norm                           rename  :11
- critic                                                     drop    :18
- entry optimizer

99.9% of the output's parameters come from the source.
0 kept, 12 renamed, 36 changed, 0 initialized, 1 dropped. Writes 499 MB.
)");
}

TEST_CASE("a diff that cannot fold still fits a screen, and shows every rule") {
  const std::string text = render_diff(unfoldable_report(500, 8));
  CHECK(std::ranges::count(text, '\n') < 50);
  for (const char* part : {"... and 464 more (see -v)", ":11", ":13", ":18"}) {
    CHECK(text.find(part) != std::string::npos);
  }
}

TEST_CASE("Markdown fits a comment, for long names and for many recipes") {
  const std::vector<Report> reports(40, unfoldable_report(120, 1000));
  CHECK(render_markdown(reports).size() <= 65'536);
  CHECK(render_markdown({reports.data(), 1}, true).size() <= 65'536);
}

TEST_CASE("the caret stands under its text, after wide characters too") {
  const Diagnostics diagnostics = {{.code = Code::dead_rule,
                                    .message = "none",
                                    .span = line_of_recipe(2, 18, 3),
                                    .help = "qkv"}};
  CHECK(render_diagnostics(diagnostics) == R"(error[dead-rule]: none
 --> migrate.yaml:2:18
2 |   - match: '层\.qvk'
  |                 ^^^
help: qkv
)");
}

TEST_CASE("like diagnostics fold") {
  Report report{.recipe = "a,b.yaml"};
  for (int i = 0; i < 1000; ++i) {
    const std::string name = fmt::format("l.{}.w", i);
    report.diagnostics.push_back(
        {.code = Code::missing, .message = name + " 100%", .tensor = name});
  }
  CHECK(render_diagnostics(report.diagnostics) ==
        "error[missing]: l.0.w 100%\nnote: likewise for 999 more: l.{1..999}.w\n");
  CHECK(render_annotations(report) ==
        "::error file=a%2Cb.yaml,title=missing::l.0.w 100%25%0A"
        "note: likewise for 999 more: l.{1..999}.w\n");
}

}  // namespace
}  // namespace regraft
