#include "engine/checkpoint/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "engine/checkpoint/objects.h"
#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"

namespace regraft {
namespace {

// Calls `visit` with the key or index, and the value, of each item that a path can name.
template <class Visit>
void for_each_entry(const Tree& tree, ValueId node, Visit visit) {
  if (const Items* items = tree.items(node)) {
    for (const auto& [key, item] : *items) {
      const auto text = tree.text(key);
      if (text && std::ssize(*text) > kMaxNameBytes) continue;
      if (const auto name = tree.key_text(key)) visit(*name, item);
    }
  } else if (const auto* elements = tree.elements(node)) {
    for (size_t i = 0; i < elements->size(); ++i) visit(std::to_string(i), (*elements)[i]);
  }
}

// The weights in a node that was asked for by name, and so may hold other values too.
std::optional<std::vector<Weight>> named_weights(const Checkpoint& checkpoint, ValueId node) {
  if (const auto* tensor = checkpoint.tree.get<value::Tensor>(node)) {
    if (tensor->bare_storage) return std::nullopt;
    return std::vector<Weight>{{.name = "tensor", .value = node, .tensor = tensor->id}};
  }
  const Weight alone{.name = "tensor", .value = node};
  if (unreadable_kind(checkpoint.tree, alone)) return std::vector{alone};
  if (auto weights = state_dict_of(checkpoint, node)) return weights;
  auto weights = items_as_weights(checkpoint, node);
  const auto is_tensor = [](const Weight& weight) { return weight.tensor.has_value(); };
  if (weights && (weights->empty() || std::ranges::any_of(*weights, is_tensor))) return weights;
  return std::nullopt;
}

// The modules and maps of tensors that lie nearest the top.
std::vector<Weights> nearest_candidates(const Checkpoint& checkpoint) {
  constexpr size_t kEnoughToList = 100;
  const Tree& tree = checkpoint.tree;
  if (!tree.items(checkpoint.root)) {
    if (auto weights = named_weights(checkpoint, checkpoint.root)) {
      return {{"/", checkpoint.root, std::move(*weights)}};
    }
  }
  std::vector<Weights> found;
  size_t tried = 0;
  std::vector<bool> seen(tree.size());
  seen[checkpoint.root] = true;
  std::vector<std::pair<std::string, ValueId>> level{{"", checkpoint.root}};
  int64_t bytes_left = kMaxTextBytes;
  while (!level.empty() && found.empty()) {
    std::vector<std::pair<std::string, ValueId>> next;
    for (const auto& [path, node] : level) {
      if (tried == kEnoughToList) break;
      if (auto weights = state_dict_of(checkpoint, node); weights && !weights->empty()) {
        // Odd keys can spell a path that leads elsewhere.
        const std::string entry = node == checkpoint.root ? "/" : path;
        if (find_entry(checkpoint, entry) == node)
          found.push_back({entry, node, std::move(*weights)});
        ++tried;
        continue;
      }
      // The state of each of an optimizer's parameters is a map of tensors, and never the weights.
      if (tree.find(node, "param_groups")) continue;
      const std::string prefix = node == checkpoint.root ? "" : path + "/";
      for_each_entry(tree, node, [&](const std::string& key, ValueId item) {
        const bool holds_more = tree.get<value::Object>(item) || tree.get<value::Dict>(item) ||
                                tree.get<value::Sequence>(item);
        if (!holds_more || seen[item] || bytes_left < 0) return;
        seen[item] = true;
        next.emplace_back(prefix + key, item);
        bytes_left -= std::ssize(next.back().first);
      });
    }
    level = std::move(next);
  }
  return found;
}

Weights checked_weights(const Checkpoint& checkpoint, Weights weights) {
  const std::string path = checkpoint.path.string();
  if (std::ssize(weights.items) > kMaxTensors) {
    throw BadInput(fmt::format("{} has more than {} tensors", path, kMaxTensors));
  }
  std::unordered_set<std::string_view> names;
  names.reserve(weights.items.size());
  for (const Weight& weight : weights.items) {
    if (std::ssize(weight.name) > kMaxNameBytes) {
      throw BadInput(fmt::format("{} has a name of more than {} bytes", path, kMaxNameBytes));
    }
    if (!names.insert(weight.name).second) {
      throw BadInput(fmt::format("{} has two tensors named {}", path, weight.name));
    }
    std::optional<std::string_view> kind = unreadable_kind(checkpoint.tree, weight);
    if (!kind && !weight.tensor && is_module(checkpoint.tree, weights.node)) kind = "custom";
    if (kind) {
      throw BadInput(
          fmt::format("{}: {} is a {} tensor, which cannot be read", path, weight.name, *kind),
          "save it from PyTorch as an ordinary tensor with values: see to_dense(), dequantize() "
          "and full_tensor()");
    }
  }
  return weights;
}

std::string choice_help(const Checkpoint& checkpoint, const std::vector<Weights>& candidates) {
  std::vector<std::string> names;
  for (const Weights& candidate : candidates) {
    names.push_back(
        fmt::format("{} ({})", candidate.entry, counted(std::ssize(candidate.items), "tensor")));
  }
  if (!names.empty()) return "set source.weights or --weights to one of: " + list_text(names, 20);
  if (const auto top = named_weights(checkpoint, checkpoint.root); top && !top->empty()) {
    return "its top level mixes tensors and other values: `--weights /` takes it as the weights";
  }
  for_each_entry(checkpoint.tree, checkpoint.root,
                 [&](const std::string& key, ValueId) { names.push_back(key); });
  if (names.empty()) return "save a state dict: torch.save(model.state_dict(), path)";
  return "name the entry with source.weights or --weights; it has: " + list_text(names, 20);
}

}  // namespace

std::optional<Weights> find_weights(const Checkpoint& checkpoint,
                                    std::span<const std::string> choices,
                                    Diagnostics& diagnostics) {
  const auto fail = [&](const std::string& problem, const std::vector<Weights>& candidates) {
    diagnostics.push_back({.code = Code::ambiguous_weights,
                           .message = fmt::format("{} {}", checkpoint.path.string(), problem),
                           .help = choice_help(checkpoint, candidates)});
    return std::nullopt;
  };
  if (checkpoint.weights_entry && (choices.empty() || checkpoint.weights_stand_alone ||
                                   choices[0] == checkpoint.weights_entry)) {
    const auto node = find_entry(checkpoint, *checkpoint.weights_entry);
    if (auto items = node ? items_as_weights(checkpoint, *node) : std::nullopt) {
      return checked_weights(checkpoint, {*checkpoint.weights_entry, *node, std::move(*items)});
    }
  }
  for (const std::string& choice : choices) {
    const std::optional<ValueId> node = find_entry(checkpoint, choice);
    if (!node || checkpoint.tree.get<value::None>(*node)) continue;
    auto items = named_weights(checkpoint, *node);
    if (!items) {
      return fail(fmt::format("has no module or map of tensors at {}", choice),
                  nearest_candidates(checkpoint));
    }
    const std::string entry = *node == checkpoint.root ? "/" : choice;
    return checked_weights(checkpoint, {entry, *node, std::move(*items)});
  }
  std::vector<Weights> candidates = nearest_candidates(checkpoint);
  if (!choices.empty()) return fail("has no entry " + list_text(choices), candidates);
  if (candidates.empty()) return fail("holds no module or map of tensors", candidates);
  if (candidates.size() == 1) return checked_weights(checkpoint, std::move(candidates.front()));
  std::vector<std::string> entries;
  entries.reserve(candidates.size());
  for (const Weights& candidate : candidates) entries.push_back(candidate.entry);
  return fail("has several entries that could be the weights: " + list_text(entries), candidates);
}

std::vector<std::string> rival_entries(const Checkpoint& checkpoint, const Weights& weights) {
  const std::string entry = lower_case(weights.entry);
  if (checkpoint.weights_entry || entry == "/" || entry == "net" || entry == "network") return {};
  for (const char* word : {"model", "module", "param", "state", "weights"}) {
    if (entry.find(word) != std::string::npos) return {};
  }
  // Losses and counters are scalars, and the states of random generators are integers.
  const Tree& tree = checkpoint.tree;
  std::vector<bool> seen(tree.size());
  seen[weights.node] = true;
  const auto holds_parameter = [&](ValueId top) {
    bool found = false;
    for (std::vector<ValueId> pending{top}; !pending.empty();) {
      const ValueId node = pending.back();
      pending.pop_back();
      if (seen[node] || tree.find(node, "param_groups")) continue;
      seen[node] = true;
      if (const auto* tensor = tree.get<value::Tensor>(node)) {
        const TensorInfo& info = checkpoint.tensors[tensor->id];
        found |= is_floating(info.dtype) && !info.shape.empty();
      }
      std::ranges::copy(tree.children(node), std::back_inserter(pending));
    }
    return found;
  };
  std::vector<std::string> rivals;
  for_each_entry(tree, contents_of(tree, checkpoint.root),
                 [&](const std::string& key, ValueId item) {
                   if (holds_parameter(item)) rivals.push_back(key);
                 });
  return rivals;
}

std::optional<ValueId> find_entry(const Checkpoint& checkpoint, std::string_view entry) {
  if (entry == "/") return checkpoint.root;
  // A key may hold a "/", so a path can be read in several ways.
  using Place = std::pair<ValueId, size_t>;
  std::vector<Place> pending{{checkpoint.root, 0}};
  std::set<Place> seen;
  std::optional<ValueId> found;
  while (!pending.empty() && !found) {
    const Place place = pending.back();
    pending.pop_back();
    const std::string_view rest = entry.substr(place.second);
    for_each_entry(checkpoint.tree, contents_of(checkpoint.tree, place.first),
                   [&](const std::string& key, ValueId item) {
                     if (rest == key) {
                       found = found.value_or(item);
                     } else if (rest.starts_with(key) && rest[key.size()] == '/') {
                       const Place deeper{item, place.second + key.size() + 1};
                       if (seen.insert(deeper).second) pending.push_back(deeper);
                     }
                   });
  }
  return found;
}

}  // namespace regraft
