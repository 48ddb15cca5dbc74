#include "engine/formats/pickle/reachable.h"

#include "engine/core/limits.h"
#include "engine/formats/bytes.h"

namespace regraft {

Tree reachable_part(Tree tree, ValueId root, const Path& path) {
  constexpr ValueId kNotMoved = -1;
  Tree part;
  std::vector<ValueId> moved_to(tree.size(), kNotMoved);
  const auto move = [&](ValueId& id) {
    if (moved_to[id] == kNotMoved) moved_to[id] = part.add(std::move(tree[id]));
    id = moved_to[id];
  };
  move(root);
  // Breadth first, with the new tree as the queue.
  int depth = 0;
  for (size_t next = 0; next < part.size();) {
    if (++depth > kMaxPickleNesting) {
      fail_past_limit(path, kMaxPickleNesting, "levels of nesting in a pickle");
    }
    for (const size_t level_end = part.size(); next < level_end; ++next) {
      for_each_child(part[static_cast<ValueId>(next)], move);
    }
  }
  return part;
}

}  // namespace regraft
