#include "engine/checkpoint/plain_data.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "engine/checkpoint/objects.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"

namespace regraft {
namespace {

double float16_value(uint64_t bits) {
  const auto exponent = static_cast<int>((bits >> 10) & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  double size = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 ? -size : size;
}

// multiarray.scalar(dtype, bytes), where the dtype is numpy.dtype('f8', ...) with the byte order in
// its state.
std::optional<Json> numpy_scalar(const Tree& tree, const value::Object& scalar) {
  const auto* arguments = tree.elements(scalar.arguments);
  if (!arguments || arguments->size() != 2) return std::nullopt;
  const auto* dtype = tree.get<value::Object>((*arguments)[0]);
  const auto* data = tree.get<value::Bytes>((*arguments)[1]);
  if (!dtype || !dtype->state || !data || data->bytes.empty() || data->bytes.size() > 8) {
    return std::nullopt;
  }
  const auto* spelling = tree.elements(dtype->arguments);
  const auto* state = tree.elements(*dtype->state);
  if (!spelling || spelling->empty() || !state || state->size() < 2) return std::nullopt;

  std::string bytes = data->bytes;
  if (tree.text((*state)[1]) != ">") std::ranges::reverse(bytes);
  uint64_t bits = 0;
  for (const char byte : bytes) bits = bits << 8 | static_cast<uint8_t>(byte);
  const std::string_view code = tree.text(spelling->front()).value_or("");
  const size_t unused_bits = 64 - 8 * bytes.size();
  if (code == "b1") return Json(bits != 0);
  if (code == "f8") return Json(std::bit_cast<double>(bits));
  if (code == "f4") return Json(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  if (code == "f2") return Json(float16_value(bits));
  if (code.starts_with('u')) return Json(bits);
  if (code.starts_with('i')) return Json(static_cast<int64_t>(bits << unused_bits) >> unused_bits);
  return std::nullopt;
}

const Items* counter_items(const Tree& tree, ValueId id) {
  const auto* object = tree.get<value::Object>(id);
  if (!object || tree.class_name(id) != "collections.Counter") return nullptr;
  const auto* arguments = tree.elements(object->arguments);
  return arguments && arguments->size() == 1 ? tree.items(arguments->front()) : nullptr;
}

std::optional<Json> unfold_plain(const Checkpoint& checkpoint, ValueId id,
                                 std::optional<ValueId> weights, Unfolding& unfolding,
                                 const std::optional<Json>& unread = {}) {
  const Tree& tree = checkpoint.tree;
  if (id == weights || !unfolding.enter(id)) return unread;
  std::optional<Json> result = plain_scalar(tree, id);
  if (const auto* list = plain_list(tree, id)) {
    result = Json::array();
    for (const ValueId item : *list) {
      result->push_back(
          unfold_plain(checkpoint, item, weights, unfolding, unread).value_or(nullptr));
    }
  } else if (const Items* counts = unread ? nullptr : counter_items(tree, id)) {
    Json& pairs = result.emplace()["$counter"] = Json::array();
    for (const auto& [key, count] : *counts) {
      pairs.push_back(Json::array({plain_scalar(tree, key).value_or(nullptr),
                                   plain_scalar(tree, count).value_or(nullptr)}));
    }
  } else if (const Items* map = plain_map(tree, id); map && !state_dict_of(checkpoint, id)) {
    result = Json::object();
    // Appended directly, since inserting searches all the keys before.
    auto& members = result->get_ref<Json::object_t&>();
    members.reserve(map->size());
    for (const auto& [key, item] : *map) {
      if (!unfolding.enter(key)) continue;
      unfolding.leave();
      const std::optional<std::string> name = tree.key_text(key);
      if (!name || !is_utf8(*name)) continue;
      if (auto plain = unfold_plain(checkpoint, item, weights, unfolding, unread)) {
        members.emplace_back(*name, std::move(*plain));
      }
    }
  }
  unfolding.leave();
  if (!result) return unread;
  return result;
}

}  // namespace

std::optional<Json> plain_scalar(const Tree& tree, ValueId id) {
  id = contents_of(tree, id);
  if (tree.get<value::None>(id)) return Json(nullptr);
  if (const auto* flag = tree.get<bool>(id)) return Json(*flag);
  if (const auto* integer = tree.get<int64_t>(id)) return Json(*integer);
  if (const auto* real = tree.get<double>(id)) return Json(*real);
  if (const auto text = tree.text(id); text && is_utf8(*text)) return Json(*text);
  const auto* object = tree.get<value::Object>(id);
  if (!object) return std::nullopt;
  const std::string name = tree.class_name(id);
  if (name == "numpy.core.multiarray.scalar" || name == "numpy._core.multiarray.scalar") {
    return numpy_scalar(tree, *object);
  }
  return std::nullopt;
}

const std::vector<ValueId>* plain_list(const Tree& tree, ValueId id) {
  const auto* object = tree.get<value::Object>(id);
  if (!object || tree.class_name(id) != "torch.Size") return tree.elements(contents_of(tree, id));
  const auto* arguments = tree.elements(object->arguments);
  return arguments && arguments->size() == 1 ? tree.elements(arguments->front()) : nullptr;
}

const Items* plain_map(const Tree& tree, ValueId id) { return tree.items(contents_of(tree, id)); }

// Its state is (version, shape, dtype, is_fortran, data).
std::optional<Shape> numpy_array_shape(const Tree& tree, ValueId id) {
  const auto* object = tree.get<value::Object>(id);
  if (!object || !object->state || !tree.class_name(id).ends_with(".multiarray._reconstruct"))
    return std::nullopt;
  const auto* state = tree.elements(*object->state);
  if (!state || state->size() < 2 || !tree.elements((*state)[1])) return std::nullopt;
  Shape shape;
  for (const ValueId size : *tree.elements((*state)[1])) {
    shape.push_back(tree.get<int64_t>(size) ? *tree.get<int64_t>(size) : -1);
  }
  return shape;
}

Unfolding::Unfolding(const Tree& tree)
    : tree_(tree), repeats_left_(kMaxListItems + 4 * std::ssize(tree)) {}

bool Unfolding::enter(ValueId id) {
  if (std::ssize(path_) >= kMaxEntryNesting || std::ranges::find(path_, id) != path_.end())
    return false;
  if (!seen_.insert(id).second) {
    // A repeat costs what it unfolds to. Numbers and short strings are paid for by their container.
    int64_t cost = std::ssize(tree_.text(id).value_or("")) / 64;
    if (const auto* list = plain_list(tree_, id)) cost = std::ssize(*list);
    if (const Items* map = plain_map(tree_, id)) cost = 2 * std::ssize(*map);
    if (const Items* counts = counter_items(tree_, id)) cost = 2 * std::ssize(*counts);
    if (cost > repeats_left_) return false;
    repeats_left_ -= cost;
  }
  path_.push_back(id);
  return true;
}

Json plain_entries(const Checkpoint& checkpoint, const Weights& weights,
                   const std::optional<Json>& unread) {
  Unfolding unfolding(checkpoint.tree);
  std::optional<Json> entries =
      unfold_plain(checkpoint, checkpoint.root, weights.node, unfolding, unread);
  return entries && !entries->is_null() && entries != unread ? std::move(*entries) : Json::object();
}

Json plain_data(const Checkpoint& checkpoint, ValueId id) {
  Unfolding unfolding(checkpoint.tree);
  return unfold_plain(checkpoint, id, std::nullopt, unfolding).value_or(nullptr);
}

ValueId add_plain_data(Tree& tree, const Json& data) {
  if (data.is_null()) return tree.add(value::None{});
  if (data.is_boolean()) return tree.add(data.get<bool>());
  if (data.is_number_float()) return tree.add(data.get<double>());
  if (data.is_string()) return tree.add(data.get<std::string>());
  if (data.is_number_unsigned() && data.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
    std::string bytes(9, '\0');
    for (int i = 0; i < 8; ++i) bytes[i] = static_cast<char>(data.get<uint64_t>() >> (8 * i));
    return tree.add(value::BigInt{bytes});
  }
  if (data.is_number()) return tree.add(data.get<int64_t>());
  if (data.is_array()) {
    value::Sequence list;
    for (const Json& item : data) list.items.push_back(add_plain_data(tree, item));
    return tree.add(std::move(list));
  }
  value::Dict dict;
  for (const auto& [key, item] : data.items()) {
    const ValueId name = tree.add(key);
    dict.items.emplace_back(name, add_plain_data(tree, item));
  }
  return tree.add(std::move(dict));
}

}  // namespace regraft
