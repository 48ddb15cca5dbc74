#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "engine/checkpoint/tree.h"
#include "engine/storage/storage.h"

namespace regraft {

// A value stored outside the pickle, such as a storage. Its node is None until the caller sets it.
struct PersistentValue {
  ValueId node = 0;
  ValueId id = 0;
};

// The content of a node of bytes or text that was left in the file. The node itself is empty.
struct LeftData {
  int64_t offset_bytes = 0;
  int64_t size_bytes = 0;
  bool is_latin1 = false;  // Protocol 2 spells bytes as UTF-8 text, a character for each.
};

// A call's node comes after those of its function and its arguments.
struct Pickle {
  Tree tree;
  ValueId root = 0;
  std::vector<PersistentValue> persistent;
  int64_t end_bytes = 0;
  std::map<ValueId, LeftData> left;
};

// Reads a pickle of any protocol as data: nothing is imported or called. Bytes, sets and ordered
// dicts come out the same, however the protocol spells them. Throws BadInput.
Pickle unpickle(const InputFile& file, int64_t start_bytes = 0, bool leaves_data = false);

// Moves what `root` reaches into a new tree, of which it is node 0. Throws BadInput, naming `path`,
// past the limit on nesting.
Tree reachable_part(Tree tree, ValueId root, const Location& path);

}  // namespace regraft
