#pragma once

#include <string>
#include <vector>

#include "rules/history/sequence.h"

namespace regraft {

struct Loss {
  int origin = 0;
  Span span;           // Of the action after which the origin cannot be rebuilt.
  std::string reason;  // "drop loses critic.weight"
};

// The source tensors that running backwards could not rebuild, up to `most` of them.
std::vector<Loss> find_losses(const MigratedWeights& result, const Sequence& sequence, size_t most);

}  // namespace regraft
