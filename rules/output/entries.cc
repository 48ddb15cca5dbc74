
#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "engine/checkpoint/weights.h"
#include "rules/output/output.h"
#include "rules/syntax/operand.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

struct Slot {
  ValueId holder;
  size_t position;
};

std::string joined_path(const std::string& outer, const std::string& key) {
  return outer.empty() ? key : outer + "/" + key;
}

std::optional<Slot> slot_in(const Tree& tree, ValueId holder, const std::string& key) {
  if (const Items* items = tree.items(holder)) {
    for (size_t i = 0; i < items->size(); ++i) {
      if (tree.key_text((*items)[i].first) == key) return Slot{holder, i};
    }
  }
  const std::vector<ValueId>* elements = tree.elements(holder);
  const int64_t index = parse_digits(key).value_or(-1);
  if (!elements || index < 0 || index >= std::ssize(*elements)) return std::nullopt;
  return Slot{holder, static_cast<size_t>(index)};
}

// A key may hold a "/", so try each place to cut the path.
std::optional<Slot> find_slot(const Checkpoint& checkpoint, const std::string& path) {
  std::optional<Slot> slot = slot_in(checkpoint.tree, checkpoint.root, path);
  for (size_t cut = path.find('/'); !slot && cut != std::string::npos;
       cut = path.find('/', cut + 1)) {
    if (const std::optional<ValueId> holder = find_entry(checkpoint, path.substr(0, cut))) {
      slot = slot_in(checkpoint.tree, *holder, path.substr(cut + 1));
    }
  }
  return slot;
}

}  // namespace

void set_entry(Checkpoint& checkpoint, const std::string& path, ValueId value) {
  Tree& tree = checkpoint.tree;
  if (const std::optional<Slot> slot = find_slot(checkpoint, path)) {
    Items* items = tree.items(slot->holder);
    (items ? (*items)[slot->position].second
           : std::get<value::Sequence>(tree[slot->holder]).items[slot->position]) = value;
    return;
  }
  const size_t cut = path.rfind('/');
  const std::string outer = cut == std::string::npos ? "/" : path.substr(0, cut);
  const std::string key = path.substr(cut + 1);
  if (key.empty() || outer.empty()) reject(fmt::format("'{}' is not the path of an entry", path));
  std::optional<ValueId> holder = find_entry(checkpoint, outer);
  if (!holder) set_entry(checkpoint, outer, holder.emplace(tree.add(value::Dict{})));
  if (!tree.items(*holder)) reject(fmt::format("{} is no map, so it cannot hold {}", outer, key));
  tree.set(*holder, key, value);
}

bool remove_entry(Checkpoint& checkpoint, const std::string& path) {
  const std::optional<Slot> slot = find_slot(checkpoint, path);
  if (!slot) return false;
  const auto position = static_cast<ptrdiff_t>(slot->position);
  if (Items* items = checkpoint.tree.items(slot->holder)) {
    items->erase(items->begin() + position);
  } else {
    // The items after it keep their indices.
    set_entry(checkpoint, path, checkpoint.tree.add(value::None{}));
  }
  return true;
}

std::vector<std::string> keep_only(Checkpoint& checkpoint, const std::vector<std::string>& paths) {
  Tree& tree = checkpoint.tree;
  std::vector<std::string> removed;
  std::deque<std::pair<std::string, ValueId>> pending = {{"", checkpoint.root}};
  for (; !pending.empty(); pending.pop_front()) {
    Items* items = tree.items(pending.front().second);
    if (!items) continue;
    std::erase_if(*items, [&](const auto& item) {
      const std::string path =
          joined_path(pending.front().first, tree.key_text(item.first).value_or("?"));
      if (is_within_any(path, paths)) return false;
      const auto is_beyond = [&](const std::string& kept) { return is_within(kept, path); };
      const bool is_on_the_way = std::ranges::any_of(paths, is_beyond);
      if (is_on_the_way) pending.emplace_back(path, item.second);
      if (!is_on_the_way) removed.push_back(path);
      return !is_on_the_way;
    });
  }
  return removed;
}

bool is_within(std::string_view path, std::string_view outer) {
  return path.starts_with(outer) && (path.size() == outer.size() || path[outer.size()] == '/');
}

bool is_within_any(std::string_view path, const std::vector<std::string>& outers) {
  return std::ranges::any_of(outers,
                             [&](const std::string& outer) { return is_within(path, outer); });
}

}  // namespace regraft
