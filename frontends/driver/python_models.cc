#include "frontends/driver/python_models.h"

#include <fmt/format.h>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/description/document.h"
#include "engine/platform/process.h"
#include "engine/platform/system.h"
#include "frontends/driver/file_loader.h"

namespace regraft {
namespace {

// Comes before each script. Only a file of models may import from the current folder.
constexpr const char* kScriptStart = R"(
import sys
sys.path[:] = filter(None, sys.path)
import json, os
)";

// Runs `serve` on one line of JSON, and answers with one: its result, or a list of an error.
constexpr const char* kServeScript = R"(
os.dup2(2, 1)  # Standard output is for the report.
sys.stdout = sys.stderr
sys.dont_write_bytecode = True
sys.path.append(sys.argv[1])
try:
    answer = serve(json.loads(sys.stdin.readline()))
except BaseException as error:
    import traceback
    frames = traceback.extract_tb(error.__traceback__)
    libraries = "<", "-packages/", "/regraft/_", "/lib/python"
    own = [f", at {f.filename}:{f.lineno}" for f in frames
           if not any(part in f.filename for part in libraries)]
    answer = [" ".join(f"{type(error).__name__}: {error}".split()) + "".join(own[-1:])]
open(0, "w").write(json.dumps(answer) + "\n")
)";

constexpr const char* kConfigScript = R"(
os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error")
def serve(request):
    import torch, transformers
    table, as_saved = request["config"], request["as_saved"]
    name = (table.get("architectures") or [""])[0]
    kind = getattr(transformers, name, None)
    if transformers.PreTrainedModel not in getattr(kind, "__mro__", ()):
        raise TypeError(f"`architectures` names no model of transformers: {name!r}")
    config = kind.config_class.from_dict(json.loads(json.dumps(table)), attn_implementation="eager")
    if as_saved and table.get("model_type") not in transformers.CONFIG_MAPPING:
        raise TypeError(f"transformers has no model_type {table.get('model_type')!r}")
    with torch.device("meta"):
        model = kind._from_config(config) if as_saved else kind(config)
    state = model.state_dict(keep_vars=True)
    document = {"version": 1}
    if as_saved:
        loaded = list(state)
        for name in model._keys_to_ignore_on_save or ():
            state.pop(name, None)
        state = transformers.modeling_utils.remove_tied_weights_from_state_dict(state, model)
        state = transformers.core_model_loading.revert_weight_conversion(model, state)
        if set(state) <= set(loaded):
            state = {name: state[name] for name in loaded if name in state}
        else:
            document["ordered"] = False
        document["config"] = table
    rows, first_names, buffers = {}, {}, set(map(id, model.buffers()))
    for name, tensor in state.items():
        first = first_names.setdefault(id(tensor), name)
        is_buffer = id(tensor) in buffers
        row = {"dtype": str(tensor.dtype), "shape": list(tensor.shape), "buffer": is_buffer}
        rows[name] = row if first == name else {"tied": first}
    return json.dumps(document | {"tensors": rows})
)";

constexpr const char* kModelsScript = R"(
def serve(request):
    from regraft._verify import command
    return command.serve(request)
)";

constexpr const char* kExtractScript = R"(
os.environ.update(TRANSFORMERS_VERBOSITY="error")
def serve(request):
    from regraft._extract import command
    return command.serve(request)
)";

// The report gives only where it starts, so it ends with its word.
Span span_of(const Json& row, FileLoader& loader) {
  if (row["line"].is_null() || !Location(text_of(row["file"])).is_file()) return {};
  Span span{loader.text(text_of(row["file"])), row["line"].get<int>(), row["column"].get<int>()};
  const std::string rest = split(span.file->text, '\n').at(span.line - 1).substr(span.column - 1);
  span.length = static_cast<int>(std::min(rest.find_first_of(" :,}]"), rest.size()));
  return span;
}

Json run_script(const std::string& script, const Json& argument, const std::string& failure) {
  const std::string python = find_python();
  // In a build folder, the package lies beside the command.
  const Path package = platform::current_binary_path().replace_filename("python");
  const std::optional<std::string> line =
      ChildProcess({python, "-c", kScriptStart + script + kServeScript, package.string()})
          .request(dump_json(argument) + '\n');
  Json answer = line ? parse_json(*line, python) : Json::array({"it did not start, or has died"});
  if (!answer.is_array()) return answer;
  throw BadInput(fmt::format("{} by {}, which REGRAFT_PYTHON may replace: {}", failure, python,
                             answer.at(0).get<std::string>()));
}

}  // namespace

std::string describe_from_config(const Json& config, NameSet names) {
  return run_script(kConfigScript, {{"config", config}, {"as_saved", names == NameSet::saved}},
                    "the config's model cannot be built")
      .get<std::string>();
}

std::string describe_from_code(const Location& models) {
  return run_script(kModelsScript, {{"job", "describe"}, {"models", models.string()}},
                    fmt::format("the model of `new()` in {} cannot be built", models.string()))
      .get<std::string>();
}

Json run_models(const Json& request) {
  const std::string of = request.contains("models") ? " of " + text_of(request["models"]) : "";
  return run_script(kModelsScript, request, fmt::format("the models{} cannot be run", of));
}

Json run_extraction(const Json& request) {
  return run_script(kExtractScript, request, "the adapter cannot be extracted");
}

Verdict read_verdict(Json answer) {
  Verdict verdict{.json = std::move(answer)};
  FileLoader loader;
  for (const Json& row : verdict.json["diagnostics"]) {
    Diagnostic& diagnostic = verdict.report.diagnostics.emplace_back(Diagnostic{
        row["severity"] == "error" ? Severity::error : Severity::warning,
        parse_code(text_of(row["code"])).value(), text_of(row["message"]), span_of(row, loader)});
    if (row["tensor"].is_string()) diagnostic.tensor = text_of(row["tensor"]);
    if (row["help"].is_string()) diagnostic.help = text_of(row["help"]);
    if (diagnostic.code != Code::diverges) continue;
    for (const Json& rule : verdict.json["repairs"]) diagnostic.rules.push_back(print_line(rule));
  }
  if (verdict.json["recipe"].is_string()) verdict.report.recipe = text_of(verdict.json["recipe"]);
  verdict.json["notes"].get_to(verdict.report.notes);
  return verdict;
}

}  // namespace regraft
