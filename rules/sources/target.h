#pragma once

#include "rules/actions/workspace.h"
#include "rules/sources/loaded_checkpoint.h"

namespace regraft {

Target make_target(const LoadedCheckpoint& loaded, bool unwrap, Graph& graph);

}  // namespace regraft
