#pragma once

#include <vector>

#include "rules/suggest/pairing.h"

namespace regraft::suggest {

using Tensors = std::vector<TensorRecord*>;

// For models that list their tensors in the order of use. Each target takes the first free source
// that fits it, alone or in a fusion.
std::vector<Pairing> match_by_order_of_use(Model& source, Model& target);

// For models that list their tensors as they declare them. If the shapes of what names left in
// doubt agree one for one, that is paired in order. So are modules whose numbers have shifted. A
// guess that its neighbours bear out is one no more.
void weigh_order(Model& source, Model& target, std::vector<Pairing>& pairings);

}  // namespace regraft::suggest
