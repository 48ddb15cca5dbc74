#include "engine/formats/torch/storages.h"

#include <fmt/format.h>

#include "engine/core/errors.h"
#include "engine/formats/bytes.h"
#include "engine/formats/torch/torch_types.h"

namespace regraft {
namespace {

[[noreturn]] void fail_storage(const Location& path) {
  fail_damaged(path, "its pickle names a storage in a way that torch.save never does");
}

int64_t element_count_at(const Tree& tree, ValueId node, const Location& path) {
  const auto* count = tree.get<int64_t>(node);
  if (!count || *count < 0 || *count > kMaxElements) fail_storage(path);
  return *count;
}

// `id` is ('storage', class, key, device, count). Legacy files add None or (key, offset, count).
TorchStorage parse_storage(const Tree& tree, const std::vector<ValueId>& id, const Location& path,
                           TorchStorages& storages) {
  constexpr size_t kMaxKeyBytes = 200;
  const auto* type = tree.get<value::Global>(id[1]);
  if (!type || tree.text(id[2]).value_or("").size() > kMaxKeyBytes) fail_storage(path);
  const std::optional<std::string> key = tree.key_text(id[2]);
  if (!key) fail_storage(path);
  const std::optional<DType> dtype = storage_dtype(type->name);
  if (!dtype) {
    throw BadInput(fmt::format("{} has a storage of the unknown class {}", path.string(),
                               tree.class_name(id[1])));
  }
  const int64_t count = element_count_at(tree, id[4], path);
  const auto [found, is_new] =
      storages.record_by_key.emplace(*key, static_cast<int32_t>(storages.records.size()));
  TorchStorage storage{found->second, *dtype, 0, count * size_bytes(*dtype)};
  if (is_new) {
    storages.records.push_back({.name = *key, .size_bytes = storage.size_bytes});
    storages.record_dtypes.push_back(*dtype);
  }
  if (const auto* view = id.size() > 5 ? tree.elements(id[5]) : nullptr) {
    if (view->size() != 3) fail_storage(path);
    storage.offset_bytes = element_count_at(tree, (*view)[1], path) * size_bytes(*dtype);
    storage.size_bytes = element_count_at(tree, (*view)[2], path) * size_bytes(*dtype);
  }
  if (storage.offset_bytes + storage.size_bytes > storages.records[storage.record].size_bytes) {
    fail_damaged(path, fmt::format("its pickle gives storage {} two sizes", *key));
  }
  return storage;
}

}  // namespace

TorchStorages resolve_storages(Pickle& pickle, const Location& path) {
  Tree& tree = pickle.tree;
  TorchStorages storages;
  for (const PersistentValue& persistent : pickle.persistent) {
    const std::vector<ValueId>* id = tree.elements(persistent.id);
    const auto kind = id && id->size() >= 2 ? tree.text(id->front()) : std::nullopt;
    if (kind == "module" && tree.get<value::Global>((*id)[1])) {
      // The legacy format stores a module's source code beside its class. Only the class is needed.
      tree[persistent.node] = tree[(*id)[1]];
    } else if (kind == "storage" && id->size() >= 5) {
      storages.all.push_back(parse_storage(tree, *id, path, storages));
      tree[persistent.node] = value::Tensor{.id = static_cast<TensorId>(storages.all.size() - 1),
                                            .bare_storage = true,
                                            .type = (*id)[1]};
    } else {
      fail_storage(path);
    }
  }
  return storages;
}

}  // namespace regraft
