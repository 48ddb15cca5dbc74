#include "engine/checkpoint/pruning.h"

#include <utility>

namespace regraft {

void prune_tree(Tree& tree, const std::vector<ValueId*>& roots,
                const std::function<void(int)>& before_level) {
  constexpr ValueId kNotMoved = -1;
  Tree old = std::exchange(tree, {});
  std::vector<ValueId> moved_to(old.size(), kNotMoved);
  const auto move = [&](ValueId& id) {
    if (moved_to[id] == kNotMoved) moved_to[id] = tree.add(std::move(old[id]));
    id = moved_to[id];
  };
  for (ValueId* root : roots) move(*root);
  // Breadth first, with the new tree as the queue.
  int depth = 0;
  for (size_t next = 0; next < tree.size();) {
    if (before_level) before_level(++depth);
    for (const size_t level_end = tree.size(); next < level_end; ++next) {
      for_each_child(tree[static_cast<ValueId>(next)], move);
    }
  }
}

}  // namespace regraft
