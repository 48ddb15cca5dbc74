#include "frontends/driver/check.h"

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "frontends/cli/arguments.h"
#include "frontends/cli/console.h"

namespace regraft::cli {
namespace {

constexpr std::string_view kCheckDetails = R"(
A recipe is a YAML file with both `version` and `rules`. Each is dry-run on its `source.like` and
its `checks`, and a folder named `migrations` as a chain too. No weights are needed. The default
PATH is the current folder.

Examples:
  migrate check models/ --strict
  migrate check --base main              # only what this branch changes
  migrate check --report github          # annotations on the recipes' lines
  migrate check --report markdown        # every diff, as a pull-request comment
)";

// Among many recipes, a diagnostic has to say whose it is.
void point_at_recipe(Report& report, const Location& recipe) {
  if (report.recipe.empty()) report.recipe = recipe.string();
  const auto file = std::make_shared<const TextFile>(TextFile{.path = report.recipe});
  for (Diagnostic& diagnostic : report.diagnostics) {
    if (!diagnostic.span.file) diagnostic.span = {.file = file};
  }
}

int run_check(const Arguments& arguments, Console& console) {
  std::vector<std::string> names = arguments.operands();
  if (names.empty()) names.emplace_back(".");
  const CheckOptions options{arguments.has("strict"),
                             arguments.text("chain").value_or(kChainFolder)};
  const std::optional<std::string> revision = arguments.text("base");
  const std::shared_ptr<Storage> base = revision ? git_revision(*revision) : nullptr;
  const std::vector<Location> recipes =
      find_recipes(std::vector<Location>(names.begin(), names.end()), options.chain);
  if (recipes.empty() && !chain_in(options.chain).first_version) {
    for (std::string& name : names) name = Location(name).string();  // Without a URL's query.
    throw BadInput("found no recipe in " + list_text(names),
                   "a recipe is a YAML file with both `version` and `rules`");
  }
  std::vector<Report> reports;
  int status = 0;
  for (const Location& recipe : recipes) {
    for (Report& report :
         base ? check_changes(recipe, base, options) : check_recipe(recipe, options)) {
      point_at_recipe(report, recipe);
      status = std::max(status, exit_code(report.diagnostics));
      reports.push_back(std::move(report));
    }
  }
  console.show(reports, base != nullptr);
  if (base && reports.empty()) console.conclude("No recipe differs from the base revision.");
  return status;
}

}  // namespace

Command check_command() {
  return {.name = "check",
          .usage = "migrate check [PATH...] [options]",
          .summary = "Validate and dry-run every recipe at or under the paths.",
          .details = kCheckDetails,
          .options = {{"base", 0, "REV", "show only what differs from this git revision"},
                      kChainOption,
                      kStrictOption,
                      kReportOption,
                      kEachDiffOption,
                      kQuietOption,
                      kColorOption,
                      kHelpOption},
          .run = run_check};
}

}  // namespace regraft::cli
