#pragma once

#include "frontends/driver/migration.h"
#include "frontends/driver/python_models.h"

namespace regraft {

// Writes a PEFT adapter that turns the base into the tuned model. Of the request it uses the one
// source, the input `base`, the param `rank`, the output, `dry_run`, `strict` and `force`. Throws
// FatalError.
Verdict extract_lora(const Request& request);

}  // namespace regraft
