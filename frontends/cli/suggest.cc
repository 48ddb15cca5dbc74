#include "frontends/driver/suggest.h"

#include <fmt/format.h>

#include "engine/core/text.h"
#include "frontends/cli/console.h"
#include "frontends/driver/python_models.h"

namespace regraft::cli {
namespace {

constexpr std::string_view kSuggestDetails = R"(
SOURCE and TARGET are checkpoints or descriptions. Tensors are paired by shapes, names and order,
and by their values if both sides hold the same ones. Comments mark each GUESS, the source tensors
with NO PLACE, and the target tensors with NO SOURCE, which fail the dry run until you decide.

With --models, a Python file as for `migrate verify`, it runs both models: it pairs tensors by the
order of their use too, and verifies and mends its draft. It exits 1 if the models still differ.

Examples:
  migrate suggest old.yaml new.yaml -o migrate.yaml && migrate --dry-run
  migrate suggest original.pt converted/     # recover what a script did
  migrate suggest --models models.py -o migrate.yaml
)";

int run_derive(const Arguments& arguments, Console& console) {
  arguments.operands(0, 0);
  arguments.forbid_together("models", "weights");
  const Json draft = run_models({{"job", "derive"}, {"models", *arguments.text("models")}});
  const std::string text = text_of(draft["text"]);
  deliver_text(text, arguments, console, false);
  if (const std::string output = arguments.text("output").value_or("-"); output != "-")
    console.remark(fmt::format("Wrote {}. {}", output, text.substr(2, text.find('\n') - 2)));
  return draft["ok"] == true ? 0 : 1;
}

int run_suggest(const Arguments& arguments, Console& console) {
  if (arguments.has("models")) return run_derive(arguments, console);
  const std::vector<std::string>& paths = arguments.operands(2, 2);
  const Path output = arguments.text("output").value_or("-");
  const suggest::Suggestion suggestion =
      suggest_recipe(paths[0], paths[1], arguments.text("weights"), output.parent_path());
  deliver_text(suggestion.text, arguments, console, false);
  if (output != "-") {
    console.remark(
        fmt::format("Wrote {}, with {}. Of the target's tensors, {} placed ({} by a "
                    "guess) and {} without a source.",
                    output.string(), counted(suggestion.rules, "rule"), suggestion.placed,
                    suggestion.guessed, suggestion.unplaced));
  }
  return 0;
}

}  // namespace

Command suggest_command() {
  return {.name = "suggest",
          .usage = "migrate suggest (SOURCE TARGET | --models FILE) [-o FILE] [options]",
          .summary = "Draft a short recipe that turns one model into another.",
          .details = kSuggestDetails,
          .options = {{"output", 'o', "FILE", "where to write (default: standard output)"},
                      {"models", 0, "FILE", "run the models of this Python file"},
                      kWeightsOption,
                      {"force", 0, "", "replace FILE"},
                      kReportOption,
                      kQuietOption,
                      kColorOption,
                      kHelpOption},
          .run = run_suggest};
}

}  // namespace regraft::cli
