#pragma once

#include <string>

#include "engine/conventions/transformers_names.h"
#include "engine/report/report.h"
#include "engine/storage/location.h"

namespace regraft {

// These build models in a child process. The Python is that of find_python(). They throw BadInput,
// with Python's own error.

// Describes a config's model. It runs transformers' own code, and none that the config names.
std::string describe_from_config(const Json& config, NameSet names);
// Describes the module that `new()` in this Python file returns.
std::string describe_from_code(const Location& models);

// Has the package's `_verify.command` serve a request to verify or derive, and returns its answer.
Json run_models(const Json& request);
// The same for `_extract.command`.
Json run_extraction(const Json& request);

// What the Python package found.
struct Verdict {
  Json json;      // Its whole report.
  Report report;  // The notes and diagnostics of that.
};
Verdict read_verdict(Json answer);

}  // namespace regraft
