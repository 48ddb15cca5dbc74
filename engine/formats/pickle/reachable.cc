#include "engine/formats/pickle/reachable.h"

#include "engine/checkpoint/pruning.h"
#include "engine/core/limits.h"
#include "engine/formats/bytes.h"

namespace regraft {

Tree reachable_part(Tree tree, ValueId root, const Location& path) {
  prune_tree(tree, {&root}, [&](int depth) {
    if (depth > kMaxPickleNesting) {
      fail_past_limit(path, kMaxPickleNesting, "levels of nesting in a pickle");
    }
  });
  return tree;
}

}  // namespace regraft
