#pragma once

#include <functional>
#include <vector>

#include "engine/checkpoint/tree.h"

namespace regraft {

// Keeps only what the roots reach, and gives them their new ids, from 0. `before_level` is called
// with each depth, from 1, and may throw.
void prune_tree(Tree& tree, const std::vector<ValueId*>& roots,
                const std::function<void(int)>& before_level = {});

}  // namespace regraft
