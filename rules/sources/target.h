#pragma once

#include "rules/actions/workspace.h"
#include "rules/sources/loaded.h"

namespace regraft {

Target make_target(const Loaded& loaded, bool unwrap, Graph& graph);

}  // namespace regraft
