#include "frontends/driver/verify.h"

#include "frontends/cli/console.h"

namespace regraft::cli {
namespace {

constexpr std::string_view kVerifyDetails = R"(
It gives the old model random values, fills the new one by the recipe, and runs both. If they
differ, it names the tensor at which they part, and looks for the rules that are missing.

The models come from a Python file that defines old() and new(), and either example(), run(model),
or run_old(model) and run_new(model). $REGRAFT_PYTHON names the Python that runs it. OLD and NEW are
folders that transformers loads; they are compared with their own values, and need no recipe.

Examples:
  migrate verify                         # migrate.yaml, with models.py beside it
  migrate verify --fix                   # and add the missing rules to it
  migrate verify --source old.pt         # with trained weights
  migrate verify original/ converted/
)";

int run_verify(const Arguments& arguments, Console& console) {
  const std::vector<std::string>& paths = arguments.operands(0, 2);
  arguments.forbid_together("source", "own-values");
  Request request;
  request.strict = arguments.has("strict");
  request.seed = arguments.number<uint64_t>("seed", 0);
  request.params = arguments.assignments("set");
  for (const auto& [name, path] : arguments.assignments("input")) request.inputs[name] = path;
  if (arguments.has("source")) request.sources = {Location(*arguments.text("source"))};
  if (paths.size() == 1) request.recipe = paths[0];
  for (const std::string option : {"models", "fix", "source", "set", "input"}) {
    if (paths.size() == 2 && arguments.has(option))
      fail_usage("--" + option + " is for a recipe, and two folders have none");
  }
  const VerifyOptions options{arguments.text("models"), arguments.number("tolerance", 0.0),
                              arguments.has("fix"), arguments.has("own-values")};
  const Verdict verdict = paths.size() == 2 ? verify_folders(paths[0], paths[1], request, options)
                                            : verify_recipe(request, options);
  console.show(verdict);
  return exit_code(verdict.report.diagnostics);
}

}  // namespace

Command verify_command() {
  return {
      .name = "verify",
      .usage = "migrate verify ([RECIPE] | OLD NEW) [options]",
      .summary = "Run the old and the new model, and show that they compute the same.",
      .details = kVerifyDetails,
      .options = {{"models", 0, "FILE", "the Python file (default: models.py beside the recipe)"},
                  {"fix", 0, "", "append the missing rules to the recipe"},
                  {"source", 0, "PATH", "the old model's values (default: random)"},
                  {"tolerance", 0, "X", "as a share of the largest output (default: by dtype)"},
                  kHelpOption},
      .groups = {{"Values and the recipe",
                  {{"own-values", 0, "", "keep the values that old() gives the old model"},
                   {"seed", 0, "N", "for the random values"},
                   kSetOption,
                   kInputOption,
                   kStrictOption}},
                 {"What is printed", {kReportOption, kVerboseOption, kQuietOption, kColorOption}}},
      .run = run_verify,
      .yields_to_a_path = true};
}

}  // namespace regraft::cli
