#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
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
  std::optional<ValueId> setter_call{};  // Made for its effect, in the place of `state`.
  bool is_map = false;                   // Even while it has no items.
};
// Nodes with one id are tied.
struct Tensor {
  TensorId id = 0;
  bool parameter = false;
  bool requires_grad = false;
  bool bare_storage = false;            // A storage outside any tensor, seen as a vector.
  std::optional<ValueId> type{};        // A subclass, or the class of a bare storage.
  std::optional<ValueId> attributes{};  // Those set on it from Python.
};

// Keeps a large alternative on the heap, which halves the size of every other node.
template <class T>
class Boxed {
 public:
  Boxed(T held) : held_(std::make_unique<T>(std::move(held))) {}
  Boxed(const Boxed& other) : Boxed(*other.held_) {}
  Boxed(Boxed&&) noexcept = default;
  Boxed& operator=(Boxed other) noexcept {
    held_.swap(other.held_);
    return *this;
  }
  T* get() { return held_.get(); }
  const T* get() const { return held_.get(); }

 private:
  std::unique_ptr<T> held_;
};

}  // namespace value

using Value = std::variant<value::None, bool, int64_t, value::BigInt, double, std::string,
                           value::Bytes, value::Sequence, value::Dict, value::Boxed<value::Global>,
                           value::Boxed<value::Object>, value::Tensor>;

// As std::get_if, but it also finds what is boxed.
template <class T, class ValueOrConst>
auto* value_if(ValueOrConst* node) {
  if constexpr (std::is_same_v<T, value::Global> || std::is_same_v<T, value::Object>) {
    auto* boxed = std::get_if<value::Boxed<T>>(node);
    return boxed ? boxed->get() : nullptr;
  } else {
    return std::get_if<T>(node);
  }
}

// Calls `visit` with a reference to each id that a value holds, keys included.
template <class ValueOrConst, class Visit>
void for_each_child(ValueOrConst& node, Visit visit) {
  static_assert(std::is_same_v<std::remove_const_t<ValueOrConst>, Value>);
  const auto visit_items = [&](auto& items) {
    for (auto& [key, item] : items) {
      visit(key);
      visit(item);
    }
  };
  if (auto* sequence = std::get_if<value::Sequence>(&node)) {
    for (auto& item : sequence->items) visit(item);
  } else if (auto* dict = std::get_if<value::Dict>(&node)) {
    visit_items(dict->items);
  } else if (auto* object = value_if<value::Object>(&node)) {
    visit(object->callable);
    visit(object->arguments);
    if (object->keywords) visit(*object->keywords);
    for (auto& item : object->appended) visit(item);
    visit_items(object->items);
    if (object->state) visit(*object->state);
    if (object->setter_call) visit(*object->setter_call);
  } else if (auto* tensor = std::get_if<value::Tensor>(&node)) {
    if (tensor->type) visit(*tensor->type);
    if (tensor->attributes) visit(*tensor->attributes);
  }
}

// Python values as data. It is a graph: nodes may be shared and form cycles, so bound every walk.
// Equal numbers may be one node: change a value by linking to a new one.
// Nodes that the root does not reach are not written.
class Tree {
 public:
  // References to other nodes stay valid.
  ValueId add(Value value) {
    values_.push_back(std::move(value));
    return static_cast<ValueId>(values_.size() - 1);
  }
  const Value& operator[](ValueId id) const { return values_[id]; }
  Value& operator[](ValueId id) { return values_[id]; }
  size_t size() const { return values_.size(); }
  void truncate(size_t size) { values_.resize(size); }

  // Null if the node is of another type.
  template <class T>
  const T* get(ValueId id) const {
    return value_if<T>(&values_[id]);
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

  // The items of a list or a tuple. Null for anything else.
  const std::vector<ValueId>* elements(ValueId id) const;
  // A key as the paths of entries spell it: a string, or an integer in decimal.
  std::optional<std::string> key_text(ValueId id) const;
  // "module.name" of a global, or of an object's class or function. Empty for anything else.
  std::string class_name(ValueId id) const;

  ValueId add_tuple(std::vector<ValueId> items);
  ValueId add_ordered_dict(Items items);

 private:
  std::deque<Value> values_;
};

// Keeps only what the roots reach, and gives them their new ids, from 0. `before_level` is called
// with each depth, from 1, and may throw.
void prune_tree(Tree& tree, const std::vector<ValueId*>& roots,
                const std::function<void(int)>& before_level = {});

}  // namespace regraft
