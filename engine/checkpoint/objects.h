#pragma once

#include <set>

#include "engine/checkpoint/tree.h"

namespace regraft {

// What pickled objects hold, as far as that shows with no code run.

// The node with an object's contents: the map of its attributes, or the map, list or value inside a
// node of an OmegaConf config. Any other node is its own contents.
ValueId contents_of(const Tree& tree, ValueId id);

// The map of attributes in which a subclass of dict, such as EasyDict or Munch, repeats its items.
std::optional<ValueId> mirror_of(const Tree& tree, ValueId id);

// Makes a value fit to be put under `key` in `holder`. OmegaConf wraps each value in a node that
// knows its parent and its key. Empty if it would take more than such a node, as a new table would.
// The node that it replaces is kept for a value of the same type, since a field may declare that.
std::optional<ValueId> adopt(Tree& tree, ValueId holder, ValueId key, ValueId value,
                             std::optional<ValueId> replaced = std::nullopt);

// An interpolation of an OmegaConf config that may no longer hold once this key is gone from
// `holder`: one that names the key, or a relative one that has `moved` with it.
std::optional<std::string> broken_interpolation(const Tree& tree, ValueId holder,
                                                const std::string& key,
                                                std::optional<ValueId> moved);

// The nodes that `roots` reach, each once.
std::vector<ValueId> reachable_nodes(const Tree& tree, std::vector<ValueId> roots);

// The classes and functions that loading must import, other than Python's, PyTorch's and NumPy's.
std::set<std::string> foreign_classes(const Tree& tree, ValueId root);

}  // namespace regraft
