#pragma once

#include <vector>

#include "rules/suggest/pairing.h"

namespace regraft::suggest {

// Decides which source tensors become which of the target, by values where both have the same
// ones, and else by shapes, names and order. Each pairing comes with one arrangement.
std::vector<Pairing> match_models(Model& source, Model& target);

}  // namespace regraft::suggest
