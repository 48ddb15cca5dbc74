#pragma once

#include <unordered_map>
#include <vector>

#include "engine/plan/graph.h"

namespace regraft {

// From Read nodes to what is known of them.
using ReadMap = std::unordered_map<Expr, Expr>;

// Given the value that each of `results` came to have, the value of each read that can be rebuilt
// exactly. Undoing a copy, a repeat or a widening cast asserts that nothing is lost.
ReadMap invert(Graph& graph, const std::vector<Expr>& results, const std::vector<Expr>& values);

// The reads that `invert` would rebuild, each mapped to null.
ReadMap recoverable_reads(const std::vector<Expr>& results);

// The reads of which every element has a part in some result, each mapped to null.
ReadMap wholly_used_reads(const std::vector<Expr>& results);

}  // namespace regraft
