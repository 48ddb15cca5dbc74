#include "frontends/driver/python_models.h"

#include "engine/core/errors.h"
#include "engine/platform/process.h"

namespace regraft {
namespace {

// Reads one line of JSON, and answers with one: "+" and a description, or "-" and an error.
constexpr const char* kConfigScript = R"(
import json, os, sys
sys.path[:] = filter(None, sys.path)  # Import nothing from the current folder.
os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error")
os.dup2(2, 1)  # Standard output is for the report.
try:
    table = json.loads(sys.stdin.readline())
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
    answer = "+" + json.dumps({"version": 1, "tensors": rows})
except Exception as error:
    answer = "-" + " ".join(f"{type(error).__name__}: {error}".split())
open(0, "w").write(answer + "\n")
)";

}  // namespace

std::string describe_from_config(const Json& config) {
  const std::string python = find_python();
  const std::string answer = ChildProcess({python, "-c", kConfigScript})
                                 .request(dump_json(config) + '\n')
                                 .value_or("-it did not start, or has died");
  if (answer.starts_with('+')) return answer.substr(1);
  throw BadInput("the config's model cannot be built by " + python +
                 ", which REGRAFT_PYTHON may replace: " + answer.substr(1));
}

}  // namespace regraft
