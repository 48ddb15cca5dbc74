// A plain pickle of arrays, as Paddle, Detectron2 and users of JAX write.

#include "engine/formats/numpy/array_pickle.h"

#include <algorithm>

#include "engine/checkpoint/plain_data.h"
#include "engine/core/errors.h"
#include "engine/formats/bytes.h"
#include "engine/formats/numpy/pickled_arrays.h"
#include "engine/formats/reading.h"

namespace regraft {
namespace {

void erase_key(Tree& tree, ValueId map, std::string_view key) {
  std::erase_if(*tree.items(map), [&](const auto& item) { return tree.text(item.first) == key; });
}

// Flax's and Haiku's frozen maps are built from a plain one.
void thaw_maps(Tree& tree) {
  for (ValueId node = 0; node < std::ssize(tree); ++node) {
    const auto* object = tree.get<value::Object>(node);
    const std::string name = tree.class_name(node);
    if (!object || !(name.ends_with(".FrozenDict") ||
                     (name.starts_with("haiku.") && name.find(".FlatMap") != std::string::npos)))
      continue;
    const auto* arguments = tree.elements(object->arguments);
    if (arguments && arguments->size() == 1 && tree.items(arguments->front()))
      tree[node] = value::Dict{*tree.items(arguments->front())};
  }
}

// Paddle cuts arrays of over 1 GiB into flat pieces, and has no uint16 but its bfloat16.
void undo_paddle(StoredCheckpoint& stored) {
  Checkpoint& checkpoint = stored.checkpoint;
  Tree& tree = checkpoint.tree;
  constexpr std::string_view kNames = "StructuredToParameterName@@";
  constexpr std::string_view kPieces = "UnpackBigParamInfor@@";
  bool is_paddles = tree.find(checkpoint.root, kNames).has_value();
  // In a nested checkpoint, each tensor is the call tuple((name, array)).
  for (ValueId node = 0; node < std::ssize(tree); ++node) {
    const auto* call = tree.get<value::Object>(node);
    const auto* given = call && tree.class_name(node).ends_with(".tuple")
                            ? tree.elements(call->arguments)
                            : nullptr;
    const auto* pair = given && given->size() == 1 ? tree.elements(given->front()) : nullptr;
    if (!pair || pair->size() != 2 || !tree.text(pair->front()) ||
        !tree.get<value::Tensor>(pair->back()))
      continue;
    tree[node] = *tree.get<value::Tensor>(pair->back());
    is_paddles = true;
  }
  for (TensorInfo& info : checkpoint.tensors) {
    if (is_paddles && info.dtype == DType::uint16) info.dtype = DType::bfloat16;
  }
  const std::optional<ValueId> table = tree.find(checkpoint.root, kPieces);
  const Json cut = table ? plain_data(checkpoint, *table) : Json::object();
  if (holds_float(cut)) fail_damaged(checkpoint.path, "its pickle has a size that is no integer");
  try {
    for (const auto& [name, how] : cut.items()) {
      std::vector<ValueId> pieces;
      for (const std::string& piece : how.at("slices").get<std::vector<std::string>>()) {
        pieces.push_back(tree.find(checkpoint.root, piece).value_or(checkpoint.root));
        erase_key(tree, checkpoint.root, piece);
      }
      tree.set(checkpoint.root, name,
               tree.add(join_pieces(stored, name + " in its pickle",
                                    how.at("OriginShape").get<Shape>(), pieces)));
    }
  } catch (const Json::exception&) {
    fail_damaged(checkpoint.path, "its pickle does not say how Paddle has cut its large arrays");
  }
  if (!tree.items(checkpoint.root)) return;
  for (const std::string_view key : {kNames, kPieces}) erase_key(tree, checkpoint.root, key);
}

// A Flax model's variables are two maps, which must not be parted because a step lies beside them.
void group_flax_variables(Checkpoint& checkpoint) {
  Tree& tree = checkpoint.tree;
  const ValueId root = checkpoint.root;
  if (!tree.find(root, "params") || !tree.find(root, "batch_stats") || tree.find(root, "model") ||
      tree.items(root)->size() == 2)
    return;
  const ValueId model = tree.add(value::Dict{});
  for (const char* key : {"params", "batch_stats"}) {
    tree.set(model, key, tree.find(root, key).value());
    erase_key(tree, root, key);
  }
  tree.set(root, "model", model);
}

// From the top down, each map with only arrays below it becomes one map of tensors.
void flatten_maps(Checkpoint& checkpoint) {
  Tree& tree = checkpoint.tree;
  std::vector<bool> is_seen(tree.size());
  std::vector<ValueId> pending = {checkpoint.root};
  const auto is_tensor = [&](ValueId node) { return tree.get<value::Tensor>(node) != nullptr; };
  // Each attempt may walk far, so a limit keeps odd files from taking quadratic time.
  constexpr int kMostAttempts = 200;
  int attempts = 0;
  for (size_t next = 0; next < pending.size() && attempts < kMostAttempts; ++next) {
    const ValueId node = pending[next];
    if (tree.items(node) || node == checkpoint.root) {
      // Below the top, a None or a number among the arrays is one of the model's leaves.
      const auto is_leaf = [&](ValueId leaf) {
        return is_tensor(leaf) ||
               (node != checkpoint.root && !tree.text(leaf) && plain_scalar(tree, leaf));
      };
      std::optional<Items> flat = is_tensor(node) ? std::nullopt : flattened(tree, node, is_leaf);
      ++attempts;
      if (flat && std::ranges::any_of(*flat, is_tensor, &Items::value_type::second)) {
        std::erase_if(*flat, [&](const auto& item) { return tree.get<value::None>(item.second); });
        tree[node] = value::Dict{std::move(*flat)};
        continue;
      }
    }
    for (const ValueId child : tree.children(node)) {
      if (child >= std::ssize(is_seen) || is_seen[child]) continue;
      is_seen[child] = true;
      pending.push_back(child);
    }
  }
}

}  // namespace

// Protocols 0 and 1 have no mark of their own, so a dict must come first.
bool is_array_pickle(const Probe& probe) {
  if (probe.path.extension() == ".metadata") return false;  // A distributed checkpoint's.
  const std::string& head = probe.head;
  return (head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) ||
         head.starts_with("}q") || head.starts_with("(dp");
}

StoredCheckpoint read_array_pickle_at(const Probe& probe, int64_t start_bytes) {
  Pickle pickle = unpickle(*probe.file, start_bytes, true);
  if (!pickle.persistent.empty() || pickle.end_bytes != probe.file->size_bytes()) {
    throw BadInput(
        probe.path.string() + " is a pickle that keeps more data after its end or elsewhere",
        "if you trust it, load it with its own library, and save the weights as safetensors or "
        "npz");
  }
  StoredCheckpoint stored = with_arrays_as_tensors(std::move(pickle), probe.file);
  stored.checkpoint.format = "pickle";
  thaw_maps(stored.checkpoint.tree);
  undo_paddle(stored);
  group_flax_variables(stored.checkpoint);
  flatten_maps(stored.checkpoint);
  return stored;
}

}  // namespace regraft
