#include "frontends/driver/extract_lora.h"

#include "frontends/cli/console.h"

namespace regraft::cli {
namespace {

constexpr std::string_view kExtractDetails = R"(
TUNED and BASE are folders that transformers loads. Each linear layer's change becomes a pair of
factors, and other tensors that have changed are saved whole. $REGRAFT_PYTHON names the Python that
does the work, which needs torch and transformers.

Examples:
  migrate extract-lora tuned --input base=pretrained -o lora
  migrate extract-lora tuned --input base=pretrained --set rank=64 -o lora
)";

int run_extract_lora(const Arguments& arguments, Console& console) {
  Request request;
  request.sources = {Location(arguments.operands(1, 1)[0])};
  request.dry_run = arguments.has("dry-run");
  if (arguments.text("output").value_or("-") == "-" && !request.dry_run)
    fail_usage("give -o FOLDER to write the adapter, or --dry-run to only check the models");
  request.output = FileOutput{arguments.text("output")};
  request.params = arguments.assignments("set");
  for (const auto& [name, path] : arguments.assignments("input")) request.inputs[name] = path;
  request.strict = arguments.has("strict");
  request.execution.force = arguments.has("force");
  const Verdict verdict = extract_lora(request);
  console.show(verdict);
  if (verdict.json["written"] == true) console.remark("Wrote " + *arguments.text("output"));
  return exit_code(verdict.report.diagnostics);
}

}  // namespace

Command extract_lora_command() {
  return {.name = "extract-lora",
          .usage = "migrate extract-lora TUNED --input base=BASE (-o FOLDER | --dry-run) [options]",
          .summary = "Write the LoRA adapter that comes nearest to a fine-tuned model.",
          .details = kExtractDetails,
          .options = {{"dry-run", 'n', "", "check that the models fit; read no tensor"},
                      {"output", 'o', "FOLDER", "where to write; missing folders are made"},
                      {"input", 0, "base=PATH", "the model that it was tuned from", true},
                      {"set", 0, "rank=N", "the rank of each layer's update (default: 16)", true},
                      {"force", 0, "", "replace the output"},
                      kStrictOption,
                      kReportOption,
                      kVerboseOption,
                      kQuietOption,
                      kColorOption,
                      kHelpOption},
          .run = run_extract_lora,
          .yields_to_a_path = true};
}

}  // namespace regraft::cli
