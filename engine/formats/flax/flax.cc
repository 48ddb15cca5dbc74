// What flax.serialization writes: msgpack, with an extension for arrays.

#include "engine/formats/flax/flax.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <set>

#include "engine/checkpoint/plain_data.h"
#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/formats/bytes.h"
#include "engine/formats/file_cursor.h"
#include "engine/formats/reading.h"

namespace regraft {
namespace {

class MsgpackReader {
 public:
  MsgpackReader(const Probe& probe, StoredCheckpoint& stored)
      : cursor_(*probe.file, "Flax msgpack"), stored_(stored), tree_(stored.checkpoint.tree) {
    stored.records = {
        {.file = probe.file, .name = "its data", .size_bytes = probe.file->size_bytes()}};
  }

  ValueId read_all() {
    const ValueId root = read(0);
    if (!cursor_.done()) cursor_.fail("goes on after its end");
    return root;
  }

 private:
  // The length that follows one of a family of markers, whose first has a length of `least` bytes.
  uint64_t length(uint8_t marker, uint8_t first, int least = 1) {
    return cursor_.big_endian(least << (marker - first));
  }

  ValueId read(int depth) {
    if (depth > kMaxNesting)
      fail_past_limit(stored_.checkpoint.path, kMaxNesting, "levels of nesting");
    if (std::ssize(tree_) > kMaxPickleValues)
      fail_past_limit(stored_.checkpoint.path, kMaxPickleValues, "values");
    const uint8_t marker = cursor_.byte();
    if (marker < 0x80 || marker >= 0xe0) return tree_.add(int64_t{static_cast<int8_t>(marker)});
    if (marker < 0x90) return read_map(marker - 0x80, depth);
    if (marker < 0xa0) return read_list(marker - 0x90, depth);
    if (marker < 0xc0) return tree_.add(cursor_.take(marker - 0xa0));
    if (marker == 0xc0) return tree_.add(value::None{});
    if (marker == 0xc1) cursor_.fail("has a marker that is never used");
    if (marker < 0xc4) return tree_.add(marker == 0xc3);
    if (marker < 0xc7) return tree_.add(value::Bytes{cursor_.take(length(marker, 0xc4))});
    if (marker < 0xca) return read_extension(length(marker, 0xc7), depth);
    if (marker == 0xca)
      return tree_.add(double{std::bit_cast<float>(static_cast<uint32_t>(cursor_.big_endian(4)))});
    if (marker == 0xcb) return tree_.add(std::bit_cast<double>(cursor_.big_endian(8)));
    if (marker < 0xd0) return add_plain_data(tree_, length(marker, 0xcc));
    if (marker < 0xd4) {
      const int unused_bits = 64 - (8 << (marker - 0xd0));
      return tree_.add(static_cast<int64_t>(length(marker, 0xd0) << unused_bits) >> unused_bits);
    }
    if (marker < 0xd9) return read_extension(1U << (marker - 0xd4), depth);
    if (marker < 0xdc) return tree_.add(cursor_.take(length(marker, 0xd9)));
    return marker < 0xde ? read_list(length(marker, 0xdc, 2), depth)
                         : read_map(length(marker, 0xde, 2), depth);
  }

  ValueId read_list(uint64_t count, int depth) {
    value::Sequence list;
    for (uint64_t i = 0; i < count; ++i) list.items.push_back(read(depth + 1));
    return tree_.add(std::move(list));
  }

  ValueId read_map(uint64_t count, int depth) {
    value::Dict map;
    for (uint64_t i = 0; i < count; ++i) {
      const ValueId key = read(depth + 1);
      map.items.emplace_back(key, read(depth + 1));
    }
    const ValueId node = tree_.add(std::move(map));
    if (!tree_.find(node, "__msgpack_chunked_array__")) return node;
    // An array of over 1 GiB is cut into flat pieces.
    return tree_.add(join_pieces(stored_, "a Flax array",
                                 shape_of(members(tree_.find(node, "shape"))),
                                 members(tree_.find(node, "chunks"))));
  }

  // Flax writes a sequence as a map with the keys "0", "1" and so on.
  std::vector<ValueId> members(std::optional<ValueId> map) const {
    if (!map || !tree_.items(*map))
      cursor_.fail("has an array in pieces, without its shape or its pieces");
    std::vector<ValueId> all;
    for (const auto& [key, item] : *tree_.items(*map)) {
      if (tree_.key_text(key) != std::to_string(all.size()))
        cursor_.fail("has pieces that are out of order");
      all.push_back(item);
    }
    return all;
  }

  Shape shape_of(const std::vector<ValueId>& sizes) const {
    Shape shape;
    for (const ValueId size : sizes)
      shape.push_back(tree_.get<int64_t>(size) ? *tree_.get<int64_t>(size) : -1);
    check_shape(stored_.checkpoint.path, "a Flax array", shape);
    return shape;
  }

  // An array, or a scalar of NumPy's, is msgpack again: its shape, its dtype's name and its bytes.
  ValueId read_extension(uint64_t size_bytes, int depth) {
    const uint8_t kind = cursor_.byte();
    if (kind != 1 && kind != 3)
      cursor_.fail(fmt::format("has the extension {}, which is no array", kind));
    value::Tensor tensor;
    cursor_.within(size_bytes, [&] {
      const auto* sizes = cursor_.byte() == 0x93 ? tree_.elements(read(depth + 1)) : nullptr;
      if (!sizes) cursor_.fail("has an array with no shape");
      const std::string name(tree_.text(read(depth + 1)).value_or(""));
      const std::optional<DType> dtype = parse_dtype(name);
      if (!dtype || dtype_name(*dtype) != name || *dtype > DType::complex128) {
        throw BadInput(fmt::format("{} has a Flax array of dtype {}, which cannot be read",
                                   stored_.checkpoint.path.string(), name),
                       "cast it in Python, and save again");
      }
      const TensorInfo info{*dtype, shape_of(*sizes)};
      const uint8_t marker = cursor_.byte();
      if (marker < 0xc4 || marker > 0xc6 ||
          std::cmp_not_equal(length(marker, 0xc4), info.size_bytes()))
        cursor_.fail("has an array whose bytes do not fit its shape");
      tensor.id =
          add_joined(stored_, info, {{0, cursor_.offset_bytes(), element_count(info.shape)}});
      cursor_.skip(info.size_bytes());
    });
    return tree_.add(tensor);
  }

  FileCursor cursor_;
  StoredCheckpoint& stored_;
  Tree& tree_;
};

}  // namespace

// A map whose first key is a text.
bool is_flax(const Probe& probe) {
  const auto byte = [&](size_t i) {
    return i < probe.head.size() ? static_cast<uint8_t>(probe.head[i]) : 0;
  };
  const size_t key = byte(0) == 0xde ? 3 : byte(0) == 0xdf ? 5 : 1;
  const bool is_map = key > 1 || (byte(0) > 0x80 && byte(0) < 0x90);
  const uint8_t letter = byte(key + (byte(key) == 0xd9 ? 2 : 1));
  return is_map && ((byte(key) > 0xa0 && byte(key) < 0xc0) || byte(key) == 0xd9) && letter >= ' ';
}

StoredCheckpoint read_flax(const Probe& probe) {
  StoredCheckpoint stored = flat_checkpoint(probe.path, "flax");
  Checkpoint& checkpoint = stored.checkpoint;
  checkpoint.has_order = false;  // JAX sorts the keys of a tree.
  Tree& tree = checkpoint.tree;
  const auto flat = [&](ValueId node) {
    if (!tree.items(node)) return node;
    std::optional<Items> items = flattened(tree, node, [](ValueId) { return true; });
    if (!items) fail_damaged(probe.path, "its Flax msgpack has a key that is no text, or too many");
    return tree.add(value::Dict{std::move(*items)});
  };
  const ValueId root = MsgpackReader(probe, stored).read_all();
  if (!tree.find(root, "opt_state") || !tree.find(root, "params")) {
    checkpoint.root = flat(root);
    return stored;
  }
  // A training state's other fields, such as an EMA, are entries beside the weights.
  const auto keys_of = [&](ValueId map) {
    std::set<std::optional<std::string>> keys;
    for (const auto& item : tree.items(map) ? *tree.items(map) : Items())
      keys.insert(tree.key_text(item.first));
    return keys;
  };
  Items variables;
  Items entries;
  for (const auto& item : *tree.items(root)) {
    const std::optional<std::string_view> key = tree.text(item.first);
    if (key == "params" || key == "batch_stats") {
      if (!tree.get<value::None>(item.second)) variables.push_back(item);
    } else if (key != "opt_state") {
      // A copy of the params, such as an EMA, gets their names.
      const bool is_copy = keys_of(item.second) == keys_of(tree.find(root, "params").value());
      entries.emplace_back(
          item.first,
          flat(is_copy ? tree.add(value::Dict{{{tree.add(std::string("params")), item.second}}})
                       : item.second));
    }
  }
  checkpoint.weights_entry = tree.find(root, "model") ? "params" : "model";
  checkpoint.weights_stand_alone = false;
  entries.insert(entries.begin(),
                 {tree.add(*checkpoint.weights_entry), flat(tree.add(value::Dict{variables}))});
  checkpoint.root = tree.add(value::Dict{entries});
  checkpoint.notes.emplace_back("opt_state is left out");
  return stored;
}

}  // namespace regraft
