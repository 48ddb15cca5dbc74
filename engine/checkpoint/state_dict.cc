
#include <fmt/format.h>

#include <ranges>
#include <unordered_set>

#include "engine/checkpoint/weights.h"
#include "engine/core/errors.h"
#include "engine/core/limits.h"

namespace regraft {
namespace {

Weight make_weight(const Checkpoint& checkpoint, std::string name, ValueId node) {
  Weight weight{.name = std::move(name), .value = node};
  const auto* tensor = checkpoint.tree.get<value::Tensor>(node);
  if (tensor && !tensor->bare_storage) {
    weight.tensor = tensor->id;
    weight.buffer = checkpoint.tensors[tensor->id].buffer;
  }
  return weight;
}

std::optional<ValueId> module_attribute(const Tree& tree, ValueId node, std::string_view name) {
  const auto* object = tree.get<value::Object>(node);
  return object && object->state ? tree.find(*object->state, name) : std::nullopt;
}

const Items* module_table(const Tree& tree, ValueId node, std::string_view name) {
  const std::optional<ValueId> table = module_attribute(tree, node, name);
  return table ? tree.items(*table) : nullptr;
}

std::unordered_set<std::string_view> transient_buffers(const Tree& tree, ValueId module) {
  std::unordered_set<std::string_view> names;
  const auto set = module_attribute(tree, module, "_non_persistent_buffers_set");
  if (const auto* sequence = set ? tree.get<value::Sequence>(*set) : nullptr) {
    for (const ValueId item : sequence->items) names.insert(tree.text(item).value_or(""));
  }
  return names;
}

// As Module.state_dict(): parameters, persistent buffers, then each child.
std::vector<Weight> module_weights(const Checkpoint& checkpoint, ValueId root) {
  const Tree& tree = checkpoint.tree;
  // Shared children appear under each of their names, so a small file can name without end.
  int64_t names_left = 2 * kMaxTensors;
  int64_t bytes_left = kMaxTextBytes;
  const auto join = [&](const std::string& prefix, ValueId key) {
    std::string name = prefix + std::string(tree.text(key).value_or(""));
    bytes_left -= std::ssize(name);
    if (--names_left < 0 || bytes_left < 0 || std::ssize(name) > kMaxNameBytes) {
      throw BadInput(fmt::format("{} holds a module that contains itself, or more than {} tensors",
                                 checkpoint.path.string(), kMaxTensors));
    }
    return name;
  };

  std::vector<Weight> weights;
  std::vector<std::pair<std::string, ValueId>> pending{{"", root}};
  while (!pending.empty()) {
    const auto [prefix, module] = std::move(pending.back());
    pending.pop_back();
    if (!is_module(tree, module)) continue;
    const auto transient = transient_buffers(tree, module);
    for (const bool buffers : {false, true}) {
      const Items& table = *module_table(tree, module, buffers ? "_buffers" : "_parameters");
      for (const auto& [key, item] : table) {
        std::string name = join(prefix, key);
        if (tree.get<value::None>(item)) continue;
        if (buffers && transient.contains(tree.text(key).value_or(""))) continue;
        weights.push_back(make_weight(checkpoint, std::move(name), item));
        weights.back().buffer = buffers;
      }
    }
    for (const auto& [key, child] : std::views::reverse(*module_table(tree, module, "_modules"))) {
      pending.emplace_back(join(prefix, key) + ".", child);
    }
  }
  return weights;
}

}  // namespace

bool is_module(const Tree& tree, ValueId node) {
  return module_table(tree, node, "_parameters") && module_table(tree, node, "_buffers") &&
         module_table(tree, node, "_modules");
}

std::optional<ValueId> stamp_entry(const Checkpoint& checkpoint) {
  const std::optional<ValueId> entry = checkpoint.tree.find(checkpoint.root, kStampKey);
  return entry && looks_like_stamp(checkpoint.tree.text(*entry).value_or("")) ? entry
                                                                              : std::nullopt;
}

std::optional<std::vector<Weight>> items_as_weights(const Checkpoint& checkpoint, ValueId node) {
  const Items* items = checkpoint.tree.items(node);
  if (!items) return std::nullopt;
  std::vector<Weight> weights;
  int64_t bytes_left = kMaxTextBytes;
  for (const auto& [key, item] : *items) {
    const std::optional<std::string_view> name = checkpoint.tree.text(key);
    if (!name) return std::nullopt;
    if (name == kStampKey && node == checkpoint.root && item == stamp_entry(checkpoint)) continue;
    bytes_left -= std::ssize(*name);
    if (bytes_left < 0) {
      throw BadInput(fmt::format("{} has more than {} bytes of names", checkpoint.path.string(),
                                 kMaxTextBytes));
    }
    weights.push_back(make_weight(checkpoint, std::string(*name), item));
  }
  return weights;
}

std::optional<std::string_view> unreadable_kind(const Tree& tree, const Weight& weight) {
  static constexpr std::pair<std::string_view, std::string_view> kKinds[] = {
      {"torch._utils._rebuild_sparse_tensor", "sparse"},
      {"torch._utils._rebuild_sparse_csr_tensor", "sparse"},
      {"torch._utils._rebuild_qtensor", "quantized"},
      {"torch._utils._rebuild_nested_tensor", "nested"},
      {"torch._utils._rebuild_wrapper_subclass", "DTensor or other wrapper"},
      {"torch._utils._rebuild_meta_tensor_no_storage", "meta"},
      {"torch._utils._rebuild_device_tensor_from_numpy", "XLA or MPS"},
      {"torch._utils._rebuild_tensor_v2", "plainly pickled"},
  };
  if (weight.tensor) return std::nullopt;
  if (weight.name.find("_packed_params") != std::string::npos) return "quantized";
  // Parameters and subclasses hold the tensor, or the function that builds it, as first argument.
  ValueId node = weight.value;
  for (int wrappers = 0; wrappers < 3; ++wrappers) {
    const std::string name = tree.class_name(node);
    for (const auto& [function, kind] : kKinds) {
      if (name == function) return kind;
    }
    const auto* object = tree.get<value::Object>(node);
    const auto* arguments = object ? tree.elements(object->arguments) : nullptr;
    if (!name.starts_with("torch._") || !arguments || arguments->empty()) break;
    node = arguments->front();
  }
  return std::nullopt;
}

std::optional<std::vector<Weight>> state_dict_of(const Checkpoint& checkpoint, ValueId node) {
  const Tree& tree = checkpoint.tree;
  if (is_module(tree, node)) return module_weights(checkpoint, node);
  auto weights = items_as_weights(checkpoint, node);
  if (!weights) return std::nullopt;
  bool any_tensor = false;
  bool any_other = false;
  bool any_map = false;
  bool is_quantized = false;
  for (const Weight& weight : *weights) {
    is_quantized = is_quantized || unreadable_kind(tree, weight) == "quantized";
    if (weight.tensor || unreadable_kind(tree, weight)) {
      any_tensor = true;
    } else if (!is_extra_state(weight.name) &&
               !tree.class_name(weight.value).starts_with("torch.nn.parameter.Uninitialized")) {
      any_other = true;
      any_map = any_map || tree.items(weight.value) || is_module(tree, weight.value);
    }
  }
  // Quantized modules keep dtypes and tuples beside their tensors, but no maps or modules.
  if (is_quantized && !any_map) return weights;
  return any_tensor && !any_other ? std::move(weights) : std::nullopt;
}

}  // namespace regraft
