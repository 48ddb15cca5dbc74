#pragma once

#include <optional>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/weights.h"
#include "engine/core/json.h"

namespace regraft {

// The entries beside the weights, as far as they are plain data. NumPy scalars, tuples and the
// attributes of objects count. Tensors and the like are left out, or else are `unread`. Integer
// keys become text, but a Counter is {"$counter": [[key, count], ...]}.
Json plain_entries(const Checkpoint& checkpoint, const Weights& weights,
                   const std::optional<Json>& unread = {});

// The same for one value. Null if it is no plain data.
Json plain_data(const Checkpoint& checkpoint, ValueId id);

// None, a boolean, a number or a string, be it Python's or NumPy's. Empty for anything else.
std::optional<Json> plain_scalar(const Tree& tree, ValueId id);
// The items of a list, a tuple or a torch.Size. Null for anything else.
const std::vector<ValueId>* plain_list(const Tree& tree, ValueId id);
// The items of a map, or the attributes of an object. Null for anything else.
const Items* plain_map(const Tree& tree, ValueId id);

// Empty for anything but a NumPy array.
std::optional<Shape> numpy_array_shape(const Tree& tree, ValueId id);

// Keeps the unfolding of a graph into a tree finite: cycles are cut, and so is sharing that would
// multiply its size.
class Unfolding {
 public:
  explicit Unfolding(const Tree& tree);
  // Whether the node may be unfolded here. If so, leave() must follow.
  bool enter(ValueId id);
  void leave() { path_.pop_back(); }

 private:
  const Tree& tree_;
  std::vector<ValueId> path_;
  std::unordered_set<ValueId> seen_;
  int64_t repeats_left_;
};

ValueId add_plain_data(Tree& tree, const Json& data);

}  // namespace regraft
