#include <fmt/format.h>

#include "engine/core/text.h"
#include "frontends/cli/console.h"
#include "frontends/cli/signals.h"
#include "frontends/driver/next_step.h"

namespace regraft::cli {
namespace {

constexpr std::string_view kNewDetails = R"(
A chain is a folder of numbered recipes, one for each change to a model. NAME names the new one.
The model is --target, or else what `new()` in the chain's models.py returns; $REGRAFT_PYTHON names
the Python that runs it. In an empty chain, only the model's description is written.

Examples:
  migrate new fuse-qkv                   # after a change to the model's code
  migrate new --check                    # in CI: fails if a change has no step
)";

int run_new(const Arguments& arguments, Console& console) {
  arguments.forbid_together("check", "empty");
  const bool is_check = arguments.has("check");
  const std::vector<std::string>& names = arguments.operands(is_check ? 0 : 1, 1);
  const std::string chain = arguments.text("chain").value_or(kChainFolder);
  NextStep next(chain, arguments.text("target"), arguments.text("weights"));
  Report report{.recipe = chain};
  if (next.has_version() && next.differences().empty() && !arguments.has("empty")) {
    report.notes.emplace_back("The model is the chain's last version.");
  } else if (is_check) {
    report.diagnostics = next.differences();
    if (!next.has_version())
      report.diagnostics.push_back(
          {.code = Code::source_mismatch, .message = chain + " has no version of the model"});
    report.diagnostics.back().help = "add a step with `migrate new NAME`";
  } else {
    defer_stop_signals();
    const NextStep::Draft draft = next.write(names.front());
    for (const Location& file : draft.files) report.notes.push_back("Wrote " + file.string());
    if (draft.rules) {
      report.notes.push_back(fmt::format(
          "It has {}. Of the model's tensors, {} placed ({} by a guess) and {} without a source.",
          counted(draft.rules->rules, "rule"), draft.rules->placed, draft.rules->guessed,
          draft.rules->unplaced));
    }
    report.written = true;
  }
  for (const std::string& note : report.notes) console.remark(note);
  console.show(report);
  return exit_code(report.diagnostics);
}

}  // namespace

Command new_command() {
  return {
      .name = "new",
      .usage = "migrate new (NAME | --check) [options]",
      .summary = "Describe the model as it is now, and draft the chain's next step.",
      .details = kNewDetails,
      .options = {{"check", 0, "", "write nothing; fail unless the model is the last version"},
                  {"empty", 0, "", "write a step to fill in, although no name or shape changed"},
                  {"target", 't', "PATH", "a checkpoint or a description of the model"},
                  kWeightsOption,
                  kChainOption,
                  kReportOption,
                  kVerboseOption,
                  kQuietOption,
                  kColorOption,
                  kHelpOption},
      .run = run_new,
      .yields_to_a_path = true};
}

}  // namespace regraft::cli
