#pragma once

#include <vector>

#include "rules/actions/context.h"

namespace regraft {

// Puts a rule's results in the place of the tensors that it selected, all at once.
void commit(RuleRun& run, const std::vector<WorkingSet::Iterator>& selected, int visibility,
            bool overwrite);

}  // namespace regraft
