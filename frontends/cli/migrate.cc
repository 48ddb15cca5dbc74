#include <fmt/ranges.h>

#include "engine/conventions/diffusers.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/formats.h"
#include "frontends/cli/allocator.h"
#include "frontends/cli/arguments.h"
#include "frontends/cli/console.h"
#include "frontends/cli/progress_bar.h"
#include "frontends/cli/signals.h"
#include "frontends/driver/migration.h"

namespace regraft::cli {
namespace {

constexpr std::string_view kMigrateDetails = R"(
RECIPE is a YAML file, a chain (a folder of them) or a library set. It defaults to migrate.yaml,
else migrations/. SOURCE is a checkpoint in any format: a path, hf://OWNER/NAME, s3://BUCKET/KEY or
a URL. A dry run needs no SOURCE if the recipe has `source.like`.
)";

// Lets `migrate old.pt -o new.pt` use the folder's recipe.
bool is_plainly_a_checkpoint(const Location& path) {
  return has_checkpoint_ending(path.filename()) || is_exported_model(path.filename()) ||
         (path / kConfigFile).exists() || (path / kPipelineIndexFile).exists();
}

void read_operands(const Arguments& arguments, Request& request) {
  for (const std::string& operand : arguments.operands()) {
    const bool is_first = !request.recipe && request.sources.empty();
    if (is_first && !request.plan && !is_plainly_a_checkpoint(operand)) {
      request.recipe = operand;
    } else {
      request.sources.emplace_back(operand);
    }
  }
}

// The first word may be a misspelt command.
std::string help_without_output(const Arguments& arguments) {
  std::vector<std::string> names;
  for (const Command& command : std::span(commands()).subspan(1)) names.emplace_back(command.name);
  const std::vector<std::string>& words = arguments.operands();
  const std::string help = words.empty() ? "" : spelling_help(words.front(), names);
  return help.starts_with("did you mean") ? help : "`migrate --help` has examples";
}

Request request_of(const Arguments& arguments) {
  if (!arguments.has("output") && !arguments.has("dry-run")) {
    fail_usage("give -o OUTPUT to write the result, or --dry-run to see only the diff",
               help_without_output(arguments));
  }
  if (arguments.text("output") == "-") {
    fail_usage("a checkpoint cannot go to standard output", "give -o a path");
  }
  // A saved plan has all of these settled.
  for (const char* option : {"set", "seed", "reverse", "from", "to", "at", "save-plan"}) {
    arguments.forbid_together("plan", option);
  }
  Request request;
  request.target = arguments.text("target");
  request.adapter = arguments.text("adapter");
  request.output = FileOutput{arguments.text("output"), arguments.text("format")};
  request.params = arguments.assignments("set");
  for (const auto& [name, path] : arguments.assignments("input")) request.inputs[name] = path;
  request.weights = arguments.text("weights");
  request.follow = arguments.texts("follow");
  request.drop = arguments.texts("drop");
  request.carry = arguments.texts("carry");
  request.seed = arguments.number<uint64_t>("seed", 0);
  request.dry_run = arguments.has("dry-run");
  request.strict = arguments.has("strict");
  request.again = arguments.has("again");
  request.reverse = arguments.has("reverse");
  request.from = arguments.text("from");
  request.to = arguments.text("to");
  request.at = arguments.text("at");
  request.save_plan = arguments.text("save-plan");
  request.plan = arguments.text("plan");
  request.execution = execute_options(arguments);
  read_operands(arguments, request);
  return request;
}

int refuse_to_plan(int64_t cap_bytes, Console& console) {
  const double cap_mib = static_cast<double>(cap_bytes) / (1 << 20);
  const BadInput error(
      fmt::format("planning needs more memory than the {:.6g} MiB that --max-memory allows",
                  cap_mib),
      "pass a larger --max-memory: each tensor, and each value of a pickle, takes some");
  const Report refusal{.diagnostics = {error.diagnostic}};
  console.show(refusal);
  return exit_code(refusal.diagnostics);
}

int run_migrate(const Arguments& arguments, Console& console) {
  if (arguments.has("version")) {
    console.print("Regraft " REGRAFT_VERSION "\n");
    return 0;
  }
  ProgressBar bar(console.shows_progress());
  Request request = request_of(arguments);
  bool is_first_rank = true;
  request.execution.progress = [&](int64_t done_bytes, int64_t total_bytes) {
    throw_if_asked_to_stop();
    if (is_first_rank && total_bytes > 0) bar.update(done_bytes, total_bytes);
  };
  const int64_t cap_bytes = request.execution.max_memory_bytes;
  MemoryWatch watch(cap_bytes, [&] { return refuse_to_plan(cap_bytes, console); });
  Migration migration(std::move(request));
  is_first_rank = migration.prints_report();
  if (arguments.has("distributed") || (!arguments.has("dry-run") && migration.report().ok())) {
    if (is_first_rank) console.show_plan(migration.report());
    const size_t shown_notes = migration.report().notes.size();
    watch.stop();  // From here on, the executor keeps the cap.
    defer_stop_signals();
    migration.apply();
    bar.wipe();
    for (const std::string& note : std::span(migration.report().notes).subspan(shown_notes)) {
      console.remark(note);
    }
  }
  // JSON is printed row by row, so it must not be cut short. The other forms are rendered first.
  if (console.prints_json()) watch.stop();
  const Report& report = migration.report();
  if (is_first_rank) {
    console.show(report);
    if (report.written) console.remark("Wrote " + *arguments.text("output"));
  } else if (migration.prints_report()) {
    console.show(Report{.diagnostics = report.diagnostics});
  }
  return exit_code(report.diagnostics);
}

}  // namespace

Command migrate_command() {
  static const std::string formats = fmt::to_string(fmt::join(writable_formats(), "|"));
  return {
      .usage = "migrate [RECIPE] [SOURCE...] (-o OUTPUT | --dry-run) [options]",
      .summary = "Migrate model weights by a recipe, with every tensor accounted for.",
      .details = kMigrateDetails,
      .options = {{"dry-run", 'n', "", "print the diff; read no tensor and write no checkpoint"},
                  {"output", 'o', "PATH", "where to write; missing folders are made"},
                  {"target", 't', "PATH", "a description or checkpoint that the result must fit"},
                  kSetOption,
                  {"force", 0, "", "replace the output, which may be the source"},
                  kHelpOption},
      .groups =
          {
              {"Inputs and output",
               {kInputOption,
                kWeightsOption,
                {"adapter", 0, "PATH", "migrate this LoRA, whose old base model is SOURCE"},
                {"seed", 0, "N", "for random initializers"},
                {"format", 0, formats,
                 "default: by the recipe, else by the extension, else the source's"}}},
              {"Optimizers and other state",
               {{"follow", 0, "ENTRY", "move this optimizer or copy of the weights with them",
                 true},
                {"drop", 0, "ENTRY", "leave this entry or side file out", true},
                {"carry", 0, "ENTRY", "keep this entry or side file as it is, even if it is stale",
                 true}}},
              {"Chains and history",
               {{"from", 0, "NAME", "the first recipe of a chain to run"},
                {"to", 0, "NAME", "the last recipe of a chain to run"},
                {"at", 0, "NAME",
                 "the last recipe of a chain that the source has, whatever its stamp says"},
                {"reverse", 0, "", "run the recipe backwards"},
                {"again", 0, "", "apply a recipe that the source's stamp already lists"}}},
              {"Review",
               {kStrictOption,
                {"save-plan", 0, "FILE", "save the plan that is shown"},
                {"plan", 0, "FILE", "apply a saved plan, in the place of RECIPE"}}},
              {"Resources",
               {kDeviceOption,
                kMemoryOption,
                kThreadsOption,
                {"distributed", 0, "",
                 "share the work among the ranks of torchrun, srun or mpirun"},
                {"rank-timeout", 0, "SECONDS",
                 "when a rank without progress is lost (default: 300)"}}},
              {"What is printed",
               {kReportOption,
                kVerboseOption,
                kQuietOption,
                kColorOption,
                {"version", 0, "", "print the version"}}},
          },
      .run = run_migrate};
}

}  // namespace regraft::cli
