#include "frontends/driver/extract_lora.h"

#include "engine/conventions/quantization.h"
#include "engine/conventions/transformers.h"
#include "engine/core/errors.h"
#include "rules/syntax/operand.h"

namespace regraft {
namespace {

constexpr int64_t kDefaultRank = 16;

int64_t rank_of(const Assignments& params) {
  int64_t rank = kDefaultRank;
  for (const auto& [name, text] : params) {
    if (name != "rank")
      throw FatalError(Code::usage, "extract-lora has no param " + name, "it takes only rank");
    rank = parse_digits(text).value_or(0);
    if (rank < 1) throw FatalError(Code::usage, "rank is a whole number from 1 up, not " + text);
  }
  return rank;
}

// A loader would take the adapter's files for the model's own.
void check_output_apart(const std::optional<Location>& output, const Location& model) {
  if (!output || output->real_location() != model.real_location()) return;
  throw FatalError(Code::usage, model.string() + " is one of the models",
                   "give the adapter a folder of its own");
}

}  // namespace

Verdict extract_lora(const Request& request) {
  if (request.inputs.size() != 1 || !request.inputs.contains("base")) {
    throw FatalError(Code::usage, "extract-lora takes one input, base",
                     "give the model that it was tuned from with --input base=PATH");
  }
  const int64_t rank = rank_of(request.params);
  const Location tuned_path = std::get<Location>(request.sources.at(0));
  const Location base_path = request.inputs.at("base");
  const std::optional<Location>& output = std::get<FileOutput>(request.output).path;
  check_output_apart(output, tuned_path);
  check_output_apart(output, base_path);

  FileLoader loader;
  const LoadedCheckpoint tuned = load_weights(loader.open(tuned_path), {}, &tuned_path);
  const LoadedCheckpoint base = load_weights(loader.open(base_path), {}, &base_path);
  const Arguments no_arguments;
  const Scope no_names;
  const Args keys(no_arguments, no_names);
  for (const LoadedCheckpoint* model : {&tuned, &base}) {
    if (quantization_places(model->config(keys)).empty()) continue;
    throw FatalError(Code::quantized, model->checkpoint->path.string() + " is quantized",
                     "give its plain weights: `migrate dequantize` makes them");
  }
  const Json config = tuned.config(keys);
  if (config.empty()) {
    throw BadInput(tuned_path.string() + " has no " + kConfigFile,
                   "give a folder that transformers loads, since shapes do not tell which layers "
                   "are linear");
  }
  Json warnings = Json::array();
  for (const Diagnostic& each : compare_models(base, tuned, keys))
    warnings.push_back({code_name(each.code), each.message, each.help});
  return read_verdict(run_extraction({{"tuned", tuned_path.string()},
                                      {"base", base_path.string()},
                                      {"output", output ? Json(output->string()) : Json()},
                                      {"config", config},
                                      {"rank", rank},
                                      {"dry_run", request.dry_run},
                                      {"force", request.execution.force},
                                      {"strict", request.strict},
                                      {"warnings", warnings}}));
}

}  // namespace regraft
