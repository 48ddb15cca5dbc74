#pragma once

#include "engine/checkpoint/tree.h"
#include "engine/storage/storage.h"

namespace regraft {

// Moves what `root` reaches into a new tree, of which it is node 0. Throws BadInput, naming `path`,
// past the limit on nesting.
Tree reachable_part(Tree tree, ValueId root, const Location& path);

}  // namespace regraft
