#include "frontends/driver/python_models.h"

#include <fmt/format.h>

#include "engine/core/errors.h"
#include "engine/platform/process.h"

namespace regraft {
namespace {

// Runs `describe` on one line of JSON, and answers with one: a description, or a list of an error.
constexpr const char* kServeScript = R"(
os.dup2(2, 1)  # Standard output is for the report.
try:
    answer = describe(json.loads(sys.stdin.readline()))
except BaseException as error:
    answer = [" ".join(f"{type(error).__name__}: {error}".split())]
open(0, "w").write(json.dumps(answer) + "\n")
)";

constexpr const char* kConfigScript = R"(
import json, os, sys
sys.path[:] = filter(None, sys.path)  # Import nothing from the current folder.
os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error")
def describe(table):
    import torch, transformers
    kind = getattr(transformers, table["architectures"][0])
    if not issubclass(kind, transformers.PreTrainedModel):
        raise TypeError(f"{kind.__name__} is no model")
    with torch.device("meta"):
        model = kind(kind.config_class.from_dict(table, attn_implementation="eager"))
    rows, first_names = {}, {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        first = first_names.setdefault(id(tensor), name)
        is_buffer = not isinstance(tensor, torch.nn.Parameter)
        row = {"dtype": str(tensor.dtype), "shape": list(tensor.shape), "buffer": is_buffer}
        rows[name] = row if first == name else {"tied": first}
    return json.dumps({"version": 1, "tensors": rows})
)";

// The file imports from the current folder, its own, and the one around that.
constexpr const char* kModelsScript = R"(
import json, os, runpy, sys
sys.dont_write_bytecode = True
def describe(path):
    import regraft
    folder = os.path.dirname(os.path.abspath(path))
    sys.path[1:1] = [folder, os.path.dirname(folder)]
    return regraft.describe(runpy.run_path(path, run_name="models")["new"]())
)";

std::string run_script(const std::string& script, const Json& argument,
                       const std::string& subject) {
  const std::string python = find_python();
  const std::optional<std::string> line =
      ChildProcess({python, "-c", script + kServeScript}).request(dump_json(argument) + '\n');
  const Json answer =
      line ? parse_json(*line, python) : Json::array({"it did not start, or has died"});
  if (answer.is_string()) return answer.get<std::string>();
  throw BadInput(fmt::format("{} cannot be built by {}, which REGRAFT_PYTHON may replace: {}",
                             subject, python, answer.at(0).get<std::string>()));
}

}  // namespace

std::string describe_from_config(const Json& config) {
  return run_script(kConfigScript, config, "the config's model");
}

std::string describe_from_code(const Location& models) {
  return run_script(kModelsScript, models.string(), "the model of `new()` in " + models.string());
}

}  // namespace regraft
