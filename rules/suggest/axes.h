#pragma once

#include <vector>

#include "rules/suggest/pairing.h"

namespace regraft::suggest {

// Leaves each pairing one arrangement. Where shapes allow several, as for a square matrix, it does
// as the tensors like it whose shapes allow just one, and notes the doubt.
void choose_arrangements(std::vector<Pairing>& pairings);

}  // namespace regraft::suggest
