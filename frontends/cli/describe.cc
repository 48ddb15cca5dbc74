#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/core/yaml.h"
#include "frontends/cli/console.h"
#include "frontends/driver/migration.h"

namespace regraft::cli {
namespace {

constexpr std::string_view kDescribeDetails = R"(
A description stands in for the checkpoint, as a recipe's `source.like` or `target`, so that review
needs no weights. Only headers are read. An older description is replaced without --force.

Examples:
  migrate describe model.safetensors
  migrate describe run/last.ckpt --weights state_dict -o old.yaml
  migrate describe run/ --recipe migrate.yaml -o old.yaml
  migrate describe config.json --from-config -o new.yaml
)";

bool holds_description(const Path& path) {
  try {
    return parse_yaml(read_text_file(path), Code::bad_input).find("tensors") != nullptr;
  } catch (const BadInput&) {
    return false;
  }
}

int run_describe(const Arguments& arguments, Console& console) {
  const Path checkpoint = arguments.operands(1, 1)[0];
  const std::optional<std::string> output = arguments.text("output");
  const bool as_json = arguments.has("json") || (output && lower_case(*output).ends_with(".json"));
  const bool is_config = arguments.has("from-config");
  if (is_config && (arguments.has("weights") || arguments.has("recipe")))
    throw FatalError(Code::usage, "--from-config cannot go with --weights or --recipe");
  const std::string text = is_config ? describe_config(checkpoint, as_json)
                                     : describe_checkpoint(checkpoint, arguments.text("weights"),
                                                           arguments.text("recipe"), as_json);
  deliver_text(text, arguments, console, output && holds_description(*output));
  return 0;
}

}  // namespace

Command describe_command() {
  return {.name = "describe",
          .usage = "migrate describe CHECKPOINT [-o FILE] [options]",
          .summary = "List a checkpoint's names, shapes and dtypes, as YAML.",
          .details = kDescribeDetails,
          .options = {{"output", 'o', "FILE", "where to write (default: standard output)"},
                      kWeightsOption,
                      {"recipe", 0, "FILE", "find the weights and the config as this recipe does"},
                      {"from-config", 0, "", "build the model of a transformers config.json"},
                      {"json", 0, "", "write JSON"},
                      {"force", 0, "", "replace FILE even if it is no description"},
                      kReportOption,
                      kColorOption,
                      kHelpOption},
          .run = run_describe};
}

}  // namespace regraft::cli
