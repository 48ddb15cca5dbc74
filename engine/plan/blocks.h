#pragma once

#include "engine/plan/graph.h"

namespace regraft {

// The same value with no block type in it: each such tensor becomes rows of bytes, as it is stored.
// Null if the expression takes a block apart.
Expr without_block_types(Graph& graph, Expr value);

}  // namespace regraft
