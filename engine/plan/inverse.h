#pragma once

#include <unordered_map>
#include <vector>

#include "engine/plan/graph.h"

namespace regraft {

// Maps Read nodes to their reconstructed values.
using ReadMap = std::unordered_map<Expr, Expr>;

// Given the actual values of `results`, returns the value of each read that can be rebuilt exactly.
// Undoing a copy, a repeat or a widening cast adds an assertion that nothing is lost.
ReadMap invert(Graph& graph, const std::vector<Expr>& results, const std::vector<Expr>& values);

// The reads that `invert` would rebuild, each mapped to null.
ReadMap recoverable_reads(const std::vector<Expr>& results);

// The reads whose elements all contribute to some result, each mapped to null.
ReadMap wholly_used_reads(const std::vector<Expr>& results);

}  // namespace regraft
