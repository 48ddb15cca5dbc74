#include "frontends/driver/upgrade.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "frontends/cli/console.h"
#include "frontends/cli/progress_bar.h"
#include "frontends/cli/signals.h"

namespace regraft::cli {
namespace {

constexpr std::string_view kStatusDetails = R"(
PATH is a checkpoint, or a folder to search for checkpoints. The chain is the folder of recipes that
`migrate new` adds to. Only headers are read. The exit code is 1 unless all are up to date.

Examples:
  migrate status runs/
)";

constexpr std::string_view kUpgradeDetails = R"(
Checkpoints are found as `status` finds them. Each is replaced in one step, and one that fails stops
no other. What could not be undone is refused, unless --backup or --force is given.

Examples:
  migrate upgrade runs/ -n                  # what would happen
  migrate upgrade runs/ --backup .old
  migrate upgrade last.pt --at 0003-scale   # for one that has no stamp
)";

Request upgrade_request(const Arguments& arguments) {
  Request request;
  request.recipe = arguments.text("chain").value_or(kChainFolder);
  request.params = arguments.assignments("set");
  for (const auto& [name, path] : arguments.assignments("input")) request.inputs[name] = path;
  request.target = arguments.text("target");
  request.weights = arguments.text("weights");
  request.to = arguments.text("to");
  request.at = arguments.text("at");
  request.dry_run = arguments.has("dry-run");
  request.strict = arguments.has("strict");
  request.execution = execute_options(arguments);
  return request;
}

CheckpointSearch search_operands(const Arguments& arguments, bool writes) {
  const std::vector<std::string>& names = arguments.operands(1, SIZE_MAX);
  CheckpointSearch search({names.begin(), names.end()}, writes);
  if (search.checkpoints.empty())
    throw BadInput("found no checkpoint in " + list_text(names),
                   "name a file, if its extension is not a checkpoint's");
  return search;
}

// Prints a line for each checkpoint as soon as `handle` is done with it.
int for_each_checkpoint(const Arguments& arguments, Console& console,
                        const CheckpointSearch& search,
                        const std::function<Report(const Location&)>& handle) {
  const bool writes = !arguments.has("dry-run");
  size_t width = 0;
  for (const Location& path : search.checkpoints)
    width = std::max(width, std::min<size_t>(path.string().size(), 60));
  std::vector<Report> reports;
  for (const Location& path : search.checkpoints) {
    Report& report = reports.emplace_back(Report{.position = PositionRow{path.string()}});
    // After Ctrl-C, the report still tells which checkpoints have changed.
    const bool goes_on = attempt<Error>(report.diagnostics, throw_if_asked_to_stop);
    if (goes_on) report = handle(path);
    console.show_line(report,
                      fmt::format("{:{}}  {}", path.string(), width, position_text(report)));
    if (!arguments.has("report")) report.tensors = {};
    if (!goes_on) break;
  }
  console.show_gathered(reports);
  const int64_t failed = std::ranges::count(reports, false, &Report::ok);
  const auto count = [&](bool (*is_such)(const Report&)) {
    return std::ranges::count_if(reports, is_such);
  };
  const int64_t behind =
      count([](const Report& each) { return each.is_behind && !has_errors(each.diagnostics); });
  const int64_t upgraded = count([](const Report& each) { return each.ok() && each.planned; });
  std::string totals = fmt::format("{}: {} up to date", counted(std::ssize(reports), "checkpoint"),
                                   std::ssize(reports) - failed - upgraded);
  for (const auto& [number, label] : {std::pair(upgraded, writes ? "upgraded" : "to upgrade"),
                                      {behind, "behind"},
                                      {failed - behind, "with errors"}}) {
    if (number > 0) totals += fmt::format(", {} {}", number, label);
  }
  console.remark(totals + (search.backups.empty()
                               ? "."
                               : fmt::format(". Passed over {}.",
                                             counted(std::ssize(search.backups), "backup"))));
  return failed > 0 ? 1 : 0;
}

int run_status(const Arguments& arguments, Console& console) {
  const CheckpointSearch search = search_operands(arguments, false);
  std::vector<Report> reports = statuses(upgrade_request(arguments), search.checkpoints);
  auto next = reports.begin();
  return for_each_checkpoint(arguments, console, search,
                             [&](const Location& /*path*/) { return std::move(*next++); });
}

int run_upgrade(const Arguments& arguments, Console& console) {
  const std::optional<std::string> backup = arguments.text("backup");
  if (backup && backup->find('/') != std::string::npos)
    fail_usage("--backup takes a suffix, such as .old, and no folder");
  std::optional<ProgressBar> bar;
  Request request = upgrade_request(arguments);
  request.execution.progress = [&](int64_t done_bytes, int64_t total_bytes) {
    throw_if_asked_to_stop();
    if (total_bytes > 0) bar->update(done_bytes, total_bytes);
  };
  Upgrader upgrader(std::move(request));
  defer_stop_signals();
  return for_each_checkpoint(
      arguments, console, search_operands(arguments, !arguments.has("dry-run")),
      [&](const Location& path) {
        bar.emplace(console.shows_progress());
        Report report = upgrader.upgrade(path, arguments.has("force"), backup);
        bar.reset();
        return report;
      });
}

}  // namespace

Command status_command() {
  return {.name = "status",
          .usage = "migrate status PATH... [options]",
          .summary = "Tell where each checkpoint stands in the chain.",
          .details = kStatusDetails,
          .options = {kChainOption, kSetOption, kWeightsOption, kStrictOption, kReportOption,
                      kQuietOption, kColorOption, kHelpOption},
          .run = run_status,
          .yields_to_a_path = true};
}

Command upgrade_command() {
  return {
      .name = "upgrade",
      .usage = "migrate upgrade PATH... [options]",
      .summary = "Bring each checkpoint up to date, in place.",
      .details = kUpgradeDetails,
      .options = {{"dry-run", 'n', "", "tell what would happen, and write nothing"},
                  {"backup", 0, "SUFFIX", "keep each old checkpoint under its name plus SUFFIX"},
                  {"force", 0, "", "upgrade even if that cannot be undone"},
                  kChainOption,
                  kHelpOption},
      .groups = {{"Steps and their inputs",
                  {{"to", 0, "NAME", "the last step to run"},
                   {"at", 0, "NAME", "the last step that a checkpoint has, if that cannot be told"},
                   {"target", 't', "PATH",
                    "a checkpoint of the new model, for `initialize: target`"},
                   kSetOption,
                   kInputOption,
                   kWeightsOption,
                   kStrictOption}},
                 {"Resources", {kDeviceOption, kMemoryOption, kThreadsOption}},
                 {"What is printed", {kReportOption, kEachDiffOption, kQuietOption, kColorOption}}},
      .run = run_upgrade,
      .yields_to_a_path = true};
}

}  // namespace regraft::cli
