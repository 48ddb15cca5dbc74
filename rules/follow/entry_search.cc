#include "rules/follow/entry_search.h"

#include <deque>

#include "engine/checkpoint/objects.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"

namespace regraft {

std::vector<OpenSideFile> open_side_files(const FollowContext& context,
                                          const std::function<bool(const std::string&)>& is_wanted,
                                          std::vector<SideFile>& unread) {
  std::vector<OpenSideFile> files;
  std::set<std::string> names;
  for (const SideFile& file : context.source.checkpoint->side_files) names.insert(file.name);
  for (const SideFile& file : context.builder.output.side_files) names.insert(file.name);
  for (const FollowItem& item : context.options.follow) {
    if (stays_inside(item.entry) && !find_entry(*context.source.checkpoint, item.entry))
      names.insert(item.entry);
  }
  for (const auto& [name, file] : context.builder.options.rewritten_files) {
    names.erase(name);
    files.push_back({name, file});
  }
  CheckpointLoader& loader = context.compilation.loader;
  for (const std::string& name : names) {
    const std::optional<SideFile> file = context.source.file(name);
    const bool is_followed = context.item_for(name) != nullptr;
    if (!file || file->content || !is_wanted(name) ||
        !(is_followed || loader.may_hold_tensors(name)))
      continue;
    try {
      if (file->path) {
        const OpenedCheckpoint opened = loader.open(*file->path);
        // One that knows its version is a checkpoint by itself.
        if (!is_followed && has_steps(*opened.checkpoint)) continue;
        if (is_followed && has_other_steps(*opened.checkpoint, *context.source.checkpoint)) {
          reject_state(
              name + " cannot follow the weights, since its stamp has other steps than theirs",
              "upgrade it by itself, and take it out of `follow`");
        }
        files.push_back(
            {name,
             {context.builder.graft(opened, opened.checkpoint->root, name), opened.checkpoint}});
        continue;
      }
    } catch (const BadInput&) {
      if (is_followed) throw;
    }
    unread.push_back(*file);
  }
  return files;
}

void walk_entries(const FollowContext& context, ValueId& node, const std::string& path,
                  const std::function<bool(const std::string&, ValueId&)>& visit) {
  constexpr size_t kMaxPathBytes = 4096;
  Tree& tree = context.tree();
  const Checkpoint& output = context.builder.output;
  const std::optional<ValueId> weights = find_entry(output, output.weights_entry.value());
  std::unordered_set<ValueId> opened;
  for (std::deque<std::pair<std::string, ValueId*>> pending = {{path, &node}}; !pending.empty();
       pending.pop_front()) {
    const std::string& outer = pending.front().first;
    ValueId& entry = *pending.front().second;
    // The map of the weights may hold other values too, as torchtitan's holds the optimizer.
    const bool is_weights = entry == weights;
    if ((!is_weights && !visit(outer, entry)) || outer.size() > kMaxPathBytes ||
        !opened.insert(entry).second)
      continue;
    const auto add = [&](const std::string& key, ValueId& child) {
      const bool may_hold_more = tree.get<value::Object>(child) || tree.get<value::Dict>(child) ||
                                 tree.get<value::Sequence>(child) ||
                                 (tree.get<value::Tensor>(child) && !is_weights);
      if (may_hold_more) pending.emplace_back(path_in(outer, key), &child);
    };
    const ValueId contents = contents_of(tree, entry);
    if (Items* items = tree.items(contents)) {
      for (auto& [key, child] : *items) add(tree.key_text(key).value_or("?"), child);
    } else if (tree.elements(contents)) {
      std::vector<ValueId>& children = std::get<value::Sequence>(tree[contents]).items;
      for (size_t i = 0; i < children.size(); ++i) add(std::to_string(i), children[i]);
    }
  }
}

}  // namespace regraft
