#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace regraft {

using ValueId = int32_t;   // A node of a Tree.
using TensorId = int32_t;  // An index into Checkpoint::tensors.
using Items = std::vector<std::pair<ValueId, ValueId>>;

namespace value {

struct None {};
struct BigInt {
  std::string bytes;  // Two's complement, little-endian.
};
struct Bytes {
  enum class Kind : uint8_t { bytes, bytearray, python2_string };
  std::string bytes;
  Kind kind = Kind::bytes;
};
struct Sequence {
  enum class Kind : uint8_t { list, tuple, set, frozenset };
  std::vector<ValueId> items;
  Kind kind = Kind::list;
};
struct Dict {
  Items items;
};
// A class or function, by name. Nothing is ever imported.
struct Global {
  std::string module;
  std::string name;
};
// Any other object, OrderedDict included, as the steps that would build it.
struct Object {
  enum class Kind : uint8_t { reduce, newobj, newobj_ex };
  Kind kind = Kind::reduce;
  ValueId callable = 0;
  ValueId arguments = 0;
  std::optional<ValueId> keywords{};
  std::vector<ValueId> appended{};
  Items items{};
  std::optional<ValueId> state{};
};
// Nodes with one id are tied.
struct Tensor {
  TensorId id = 0;
  bool parameter = false;
  bool requires_grad = false;
};

}  // namespace value

using Value =
    std::variant<value::None, bool, int64_t, value::BigInt, double, std::string, value::Bytes,
                 value::Sequence, value::Dict, value::Global, value::Object, value::Tensor>;

// Python values as data. It is a graph: nodes may be shared and form cycles, so bound every walk.
// Nodes that the root does not reach are not written.
class Tree {
 public:
  // Invalidates references to other nodes.
  ValueId add(Value value) {
    values_.push_back(std::move(value));
    return static_cast<ValueId>(values_.size() - 1);
  }
  const Value& operator[](ValueId id) const { return values_[id]; }
  Value& operator[](ValueId id) { return values_[id]; }
  size_t size() const { return values_.size(); }

  // Null if the node is of another type.
  template <class T>
  const T* get(ValueId id) const {
    return std::get_if<T>(&values_[id]);
  }

  // The items of a dict or of an object that was filled like one. Null for anything else.
  const Items* items(ValueId id) const;
  Items* items(ValueId id);
  // The text of a string, or of a Python 2 string.
  std::optional<std::string_view> text(ValueId id) const;
  // The value under a string key of a map.
  std::optional<ValueId> find(ValueId map, std::string_view key) const;
  // Replaces the value under a string key of a map, or appends it.
  void set(ValueId map, std::string_view key, ValueId value);
  // The direct children of a node, keys included.
  std::vector<ValueId> children(ValueId id) const;

  ValueId add_ordered_dict(Items items);

 private:
  std::vector<Value> values_;
};

}  // namespace regraft
