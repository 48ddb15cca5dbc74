#include "frontends/cli/arguments.h"
#include "frontends/cli/console.h"
#include "frontends/cli/progress_bar.h"
#include "frontends/driver/opened_weights.h"

namespace regraft::cli {
namespace {

constexpr std::string_view kDiffDetails = R"(
Compares names, shapes, dtypes and, unless one side is a description, values. Two values agree if
|a - b| <= atol + rtol * |b|, or if both are NaN. Exits with 1 if anything differs.

Examples:
  migrate diff ours.safetensors theirs.pt
  migrate diff merged/ reference/ --atol 1e-6
  migrate diff model.pt model.yaml       # has the committed description drifted?
)";

int run_diff(const Arguments& arguments, Console& console) {
  const std::vector<std::string>& paths = arguments.operands(2, 2);
  ProgressBar bar(console.shows_progress());
  const CompareOptions options = {
      .atol = arguments.number("atol", 0.0).value_or(0),
      .rtol = arguments.number("rtol", 0.0).value_or(0),
      .progress = [&bar](int64_t done, int64_t total) { bar.update(done, total); }};
  const auto [a, b] = open_pair(paths[0], paths[1], arguments.text("weights"));
  const Comparison comparison = compare_weights(a.view(), b.view(), options);
  bar.wipe();
  console.show(comparison);
  return comparison.differences.empty() ? 0 : 1;
}

}  // namespace

Command diff_command() {
  return {.name = "diff",
          .usage = "migrate diff A B [options]",
          .summary = "Compare the weights of two checkpoints, in any formats.",
          .details = kDiffDetails,
          .options = {{"atol", 0, "X", "absolute tolerance (default: 0)"},
                      {"rtol", 0, "X", "relative tolerance (default: 0)"},
                      kWeightsOption,
                      kReportOption,
                      kVerboseOption,
                      kQuietOption,
                      kColorOption,
                      kHelpOption},
          .run = run_diff};
}

}  // namespace regraft::cli
