#pragma once

#include "engine/report/report.h"
#include "rules/apply/migrated_weights.h"

namespace regraft {

// Fills in the report's tensors, what was dropped, and the copied share.
void summarize_result(const MigratedWeights& result, Report& report);

}  // namespace regraft
