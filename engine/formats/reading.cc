#include "engine/formats/reading.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "engine/checkpoint/boxes.h"
#include "engine/checkpoint/plain_data.h"
#include "engine/core/limits.h"
#include "engine/formats/bytes.h"

namespace regraft {
namespace {

// Fingerprints are computed modulo this prime.
constexpr uint64_t kPrime = (uint64_t{1} << 61) - 1;

uint64_t times_mod(uint64_t a, uint64_t b) {
  return static_cast<uint64_t>(static_cast<__uint128_t>(a) * b % kPrime);
}

// The product over the axes of hash(end) - hash(start). The fingerprints of a box's two halves add
// up to that of the box, so comparing sums tests a tiling, with an error rate of about 2^-55.
// Comparing every pair of boxes instead would take hours for a million chunks.
uint64_t box_fingerprint(const Box& box) {
  const auto hash = [](size_t axis, int64_t place) {
    uint64_t bits = (static_cast<uint64_t>(place) * kMaxRank + axis + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return (bits ^ (bits >> 31)) % kPrime;
  };
  uint64_t product = 1;
  for (size_t axis = 0; axis < box.start.size(); ++axis) {
    const int64_t start = box.start[axis];
    product = times_mod(product, kPrime + hash(axis, start + box.size[axis]) - hash(axis, start));
  }
  return product;
}

bool lies_within(const Box& box, const Shape& shape) {
  if (box.start.size() != shape.size() || box.size.size() != shape.size()) return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t start = box.start[axis];
    if (start < 0 || box.size[axis] < 0 || box.size[axis] > shape[axis] - start) return false;
  }
  return true;
}

}  // namespace

StoredCheckpoint flat_checkpoint(const Location& path, std::string format) {
  StoredCheckpoint stored;
  Checkpoint& checkpoint = stored.checkpoint;
  checkpoint.path = path;
  checkpoint.format = std::move(format);
  checkpoint.root = checkpoint.tree.add(value::Dict{});
  checkpoint.weights_entry = "/";
  checkpoint.weights_stand_alone = true;
  return stored;
}

void add_weight(Checkpoint& flat, std::string name, Value value) {
  const ValueId key = flat.tree.add(std::move(name));
  flat.tree.items(flat.root)->emplace_back(key, flat.tree.add(std::move(value)));
}

void check_shape(const Location& path, std::string_view name, const Shape& shape) {
  if (std::ssize(shape) > kMaxRank) fail_past_limit(path, kMaxRank, "axes to a tensor");
  if (!is_valid(shape)) {
    fail_damaged(path, fmt::format("{} has the impossible shape {}", name, shape_text(shape)));
  }
}

void check_row_count(const Location& path, std::string_view text, std::string_view mark) {
  int64_t count = 0;
  for (size_t at = text.find(mark); at != std::string_view::npos; at = text.find(mark, at + 1)) {
    if (++count > kMaxTensors) fail_past_limit(path, kMaxTensors, "tensors");
  }
}

TensorId add_tensor(StoredCheckpoint& stored, TensorInfo info, std::vector<Chunk> chunks) {
  std::vector<TensorInfo>& tensors = stored.checkpoint.tensors;
  if (std::ssize(tensors) == kMaxTensors) {
    fail_past_limit(stored.checkpoint.path, kMaxTensors, "tensors");
  }
  tensors.push_back(std::move(info));
  stored.chunks.push_back(std::move(chunks));
  return static_cast<TensorId>(tensors.size() - 1);
}

Chunk add_record(StoredCheckpoint& stored, Record record, Box box) {
  stored.records.push_back(std::move(record));
  Shape strides = row_major_strides(box.size);
  return {.box = std::move(box),
          .record = static_cast<int32_t>(stored.records.size() - 1),
          .strides = std::move(strides)};
}

void check_tiling(const Location& path, std::string_view name, const Shape& shape,
                  const std::vector<Chunk>& chunks) {
  int64_t elements_left = element_count(shape);
  uint64_t fingerprint = 0;
  for (const Chunk& chunk : chunks) {
    if (!lies_within(chunk.box, shape)) {
      fail_damaged(path, fmt::format("a part of {} lies outside {}", name, shape_text(shape)));
    }
    elements_left -= element_count(chunk.box.size);
    if (elements_left < 0) break;
    fingerprint = (fingerprint + box_fingerprint(chunk.box)) % kPrime;
  }
  if (elements_left != 0 || fingerprint != box_fingerprint(whole_box(shape))) {
    fail_damaged(path, fmt::format("the parts of {} overlap or leave a hole", name));
  }
}

std::optional<FlatRun> flat_run(const StoredCheckpoint& stored, TensorId tensor) {
  const int64_t count = element_count(stored.checkpoint.tensors[tensor].shape);
  if (count == 0) return FlatRun{};
  if (tensor >= std::ssize(stored.chunks) || stored.chunks[tensor].size() != 1) return std::nullopt;
  const Chunk& chunk = stored.chunks[tensor].front();
  if ((count > 1 && chunk.strides != row_major_strides(chunk.box.size)) || chunk.conjugated ||
      chunk.negated)
    return std::nullopt;
  return FlatRun{chunk.record, chunk.offset_bytes, count, chunk.big_endian};
}

TensorId add_joined(StoredCheckpoint& stored, TensorInfo info, const std::vector<FlatRun>& runs) {
  const Shape strides = row_major_strides(info.shape);
  std::vector<Chunk> chunks;
  int64_t first = 0;
  for (const FlatRun& run : runs) {
    if (run.count == 0) continue;
    for (Box& box : boxes_of_run(info.shape, first, run.count)) {
      const int64_t skipped_bytes = size_bytes(info.dtype, offset_of(box.start, strides) - first);
      chunks.push_back(
          {std::move(box), run.record, run.offset_bytes + skipped_bytes, strides, run.big_endian});
    }
    first += run.count;
  }
  return add_tensor(stored, std::move(info), std::move(chunks));
}

value::Tensor join_pieces(StoredCheckpoint& stored, std::string_view name, const Shape& shape,
                          const std::vector<ValueId>& pieces) {
  const Checkpoint& checkpoint = stored.checkpoint;
  check_shape(checkpoint.path, name, shape);
  std::set<DType> dtypes;
  std::vector<FlatRun> runs;
  int64_t left = element_count(shape);
  for (const ValueId piece : pieces) {
    const auto* tensor = checkpoint.tree.get<value::Tensor>(piece);
    const std::optional<FlatRun> run = tensor ? flat_run(stored, tensor->id) : std::nullopt;
    if (!run || run->count > left) break;
    left -= run->count;
    dtypes.insert(checkpoint.tensors[tensor->id].dtype);
    runs.push_back(*run);
  }
  if (left != 0 || runs.size() != pieces.size() || dtypes.size() != 1)
    fail_damaged(checkpoint.path,
                 fmt::format("the pieces of {} do not make up {}", name, shape_text(shape)));
  return {add_joined(stored, {*dtypes.begin(), shape}, runs)};
}

std::optional<Items> flattened(Tree& tree, ValueId root,
                               const std::function<bool(ValueId)>& is_leaf) {
  std::vector<std::pair<std::string, ValueId>> leaves;
  Unfolding unfolding(tree);
  int64_t bytes_left = kMaxTextBytes;
  const std::function<bool(ValueId, const std::string&)> walk = [&](ValueId node,
                                                                    const std::string& path) {
    bytes_left -= std::ssize(path);
    if (bytes_left < 0 || !unfolding.enter(node)) return false;
    const std::string prefix = node == root ? "" : path + '/';
    bool is_whole = true;
    if (const Items* items = tree.items(node)) {
      is_whole = std::ranges::all_of(*items, [&](const auto& item) {
        const std::optional<std::string> key = tree.key_text(item.first);
        return key && walk(item.second, prefix + *key);
      });
    } else if (const auto* elements = tree.elements(node)) {
      for (size_t i = 0; is_whole && i < elements->size(); ++i)
        is_whole = walk((*elements)[i], prefix + std::to_string(i));
    } else {
      is_whole = is_leaf(node);
      leaves.emplace_back(path, node);
    }
    unfolding.leave();
    return is_whole;
  };
  if (!walk(root, "")) return std::nullopt;
  Items items;
  for (auto& [name, leaf] : leaves) items.emplace_back(tree.add(std::move(name)), leaf);
  return items;
}

ValueId absorb(StoredCheckpoint& whole, StoredCheckpoint part) {
  Tree& tree = whole.checkpoint.tree;
  const auto first_value = static_cast<ValueId>(tree.size());
  const auto first_tensor = static_cast<TensorId>(whole.checkpoint.tensors.size());
  const auto first_record = static_cast<int32_t>(whole.records.size());
  for (size_t id = 0; id < part.checkpoint.tree.size(); ++id) {
    Value& node = part.checkpoint.tree[static_cast<ValueId>(id)];
    for_each_child(node, [&](ValueId& child) { child += first_value; });
    if (auto* tensor = std::get_if<value::Tensor>(&node)) tensor->id += first_tensor;
    tree.add(std::move(node));
  }
  part.chunks.resize(part.checkpoint.tensors.size());
  for (size_t id = 0; id < part.chunks.size(); ++id) {
    for (Chunk& chunk : part.chunks[id]) chunk.record += first_record;
    add_tensor(whole, std::move(part.checkpoint.tensors[id]), std::move(part.chunks[id]));
  }
  std::ranges::move(part.records, std::back_inserter(whole.records));
  return first_value + part.checkpoint.root;
}

}  // namespace regraft
