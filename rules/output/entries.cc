
#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "engine/checkpoint/objects.h"
#include "engine/checkpoint/plain_data.h"
#include "engine/checkpoint/weights.h"
#include "engine/core/text.h"
#include "rules/output/output.h"
#include "rules/syntax/operand.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

struct Slot {
  ValueId holder;
  size_t position;  // Among the items of its contents.
};

std::optional<Slot> slot_in(const Tree& tree, ValueId holder, const std::string& key) {
  const ValueId contents = contents_of(tree, holder);
  if (const Items* items = tree.items(contents)) {
    for (size_t i = 0; i < items->size(); ++i) {
      if (tree.key_text((*items)[i].first) == key) return Slot{holder, i};
    }
  }
  const std::vector<ValueId>* elements = tree.elements(contents);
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

// Runs an edit at the path, and then repeats it in the attributes that mirror the maps on the way.
template <class Edit>
void with_mirrors(Checkpoint& checkpoint, const std::string& path, Edit edit) {
  Tree& tree = checkpoint.tree;
  std::vector<std::pair<ValueId, ValueId>> mirrors;
  for (size_t cut = 0; cut != std::string::npos; cut = path.find('/', cut + 1)) {
    const std::optional<ValueId> map =
        cut == 0 ? checkpoint.root : find_entry(checkpoint, path.substr(0, cut));
    const std::optional<ValueId> mirror = map ? mirror_of(tree, *map) : std::nullopt;
    if (!mirror) continue;
    mirrors.emplace_back(*map, *mirror);
    std::erase_if(*tree.items(*mirror), [&](const auto& item) {
      return tree.find(*map, tree.text(item.first).value_or("")).has_value();
    });
  }
  edit();
  for (const auto& [map, mirror] : mirrors)
    std::ranges::copy(*tree.items(map), std::back_inserter(*tree.items(mirror)));
}

ValueId adopted(Tree& tree, ValueId holder, ValueId key, ValueId value, const std::string& path,
                std::optional<ValueId> replaced = std::nullopt) {
  if (const std::optional<ValueId> node = adopt(tree, holder, key, value, replaced)) return *node;
  reject(fmt::format("{} lies in an OmegaConf config, where only a scalar can be put", path),
         "set each scalar by its own path, in a table that is there");
}

void put_entry(Checkpoint& checkpoint, const std::string& path, ValueId value) {
  Tree& tree = checkpoint.tree;
  if (const std::optional<Slot> slot = find_slot(checkpoint, path)) {
    const ValueId contents = contents_of(tree, slot->holder);
    Items* items = tree.items(contents);
    const ValueId key =
        items ? (*items)[slot->position].first : tree.add(static_cast<int64_t>(slot->position));
    ValueId& place = items ? (*items)[slot->position].second
                           : std::get<value::Sequence>(tree[contents]).items[slot->position];
    place = adopted(tree, slot->holder, key, value, path, place);
    return;
  }
  const size_t cut = path.rfind('/');
  const std::string outer = cut == std::string::npos ? "/" : path.substr(0, cut);
  const std::string key = path.substr(cut + 1);
  if (key.empty() || outer.empty()) reject(fmt::format("'{}' is not the path of an entry", path));
  std::optional<ValueId> holder = find_entry(checkpoint, outer);
  if (!holder) put_entry(checkpoint, outer, holder.emplace(tree.add(value::Dict{})));
  const ValueId contents = contents_of(tree, *holder);
  if (!tree.items(contents)) reject(fmt::format("{} is no map, so it cannot hold {}", outer, key));
  Items& items = *tree.items(contents);
  const bool has_integer_keys = !items.empty() && tree.get<int64_t>(items.back().first);
  const ValueId name =
      has_integer_keys && parse_digits(key) ? tree.add(*parse_digits(key)) : tree.add(key);
  items.emplace_back(name, adopted(tree, *holder, name, value, path));
}

}  // namespace

void set_entry(Checkpoint& checkpoint, const std::string& path, ValueId value) {
  with_mirrors(checkpoint, path, [&] { put_entry(checkpoint, path, value); });
}

bool remove_entry(Checkpoint& checkpoint, const std::string& path) {
  const std::optional<Slot> slot = find_slot(checkpoint, path);
  if (!slot) return false;
  with_mirrors(checkpoint, path, [&] {
    if (Items* items = checkpoint.tree.items(contents_of(checkpoint.tree, slot->holder))) {
      items->erase(items->begin() + static_cast<ptrdiff_t>(slot->position));
    } else {
      // The items after it keep their indices.
      put_entry(checkpoint, path, checkpoint.tree.add(value::None{}));
    }
  });
  return true;
}

void check_can_remove(Diagnostics& diagnostics, const Checkpoint& checkpoint,
                      const std::string& path, bool is_moved, const Span& span) {
  const Tree& tree = checkpoint.tree;
  if (const std::optional<Slot> slot = find_slot(checkpoint, path)) {
    const auto text = broken_interpolation(tree, slot->holder, path.substr(path.rfind('/') + 1),
                                           is_moved ? find_entry(checkpoint, path) : std::nullopt);
    if (!text) return;
    diagnostics.push_back(
        {Severity::warning,
         Code::maybe_stale,
         fmt::format("the interpolation {} may no longer hold without {}", *text, path),
         span,
         {},
         "`set` it anew, with $$ for $, and add `allow: [maybe-stale]`"});
    return;
  }
  for (size_t cut = path.find('/'); cut != std::string::npos; cut = path.find('/', cut + 1)) {
    const std::optional<ValueId> holder = find_entry(checkpoint, path.substr(0, cut));
    const auto* object = holder ? tree.get<value::Object>(*holder) : nullptr;
    // An object that is made of nothing holds nothing.
    const bool holds_more = object && (object->state || !plain_list(tree, object->arguments) ||
                                       !plain_list(tree, object->arguments)->empty());
    if (!holds_more || plain_map(tree, *holder) || plain_list(tree, *holder) ||
        plain_scalar(tree, *holder))
      continue;
    reject(fmt::format("{} is a {}, which is saved with no names for what it holds",
                       path.substr(0, cut), tree.class_name(*holder)),
           "move or drop it as a whole", span);
  }
}

std::string moved_path(const std::string& path, const Moves& moves) {
  const std::pair<std::string, std::string>* best = nullptr;
  for (const auto& move : moves) {
    if (is_within(path, move.first) && (!best || move.first.size() > best->first.size()))
      best = &move;
  }
  return best ? best->second + path.substr(best->first.size()) : path;
}

std::vector<std::string> keep_only(Checkpoint& checkpoint, const std::vector<std::string>& paths) {
  Tree& tree = checkpoint.tree;
  std::vector<std::string> removed;
  std::deque<std::pair<std::string, ValueId>> pending = {{"", checkpoint.root}};
  for (; !pending.empty(); pending.pop_front()) {
    Items* items = tree.items(contents_of(tree, pending.front().second));
    if (!items) continue;
    const auto goes = [&](const auto& item) {
      const std::string path =
          path_in(pending.front().first, tree.key_text(item.first).value_or("?"));
      if (is_within_any(path, paths)) return false;
      const auto is_beyond = [&](const std::string& kept) { return is_within(kept, path); };
      const bool is_on_the_way = std::ranges::any_of(paths, is_beyond);
      if (is_on_the_way) pending.emplace_back(path, item.second);
      if (!is_on_the_way) removed.push_back(path);
      return !is_on_the_way;
    };
    with_mirrors(checkpoint, pending.front().first + "/", [&] { std::erase_if(*items, goes); });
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
