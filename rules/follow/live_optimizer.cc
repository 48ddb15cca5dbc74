#include <algorithm>

#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "rules/follow/entry_search.h"

namespace regraft {
namespace {

struct SavedOptimizer {
  std::string path;
  Optimizer optimizer;
  FollowItem item;
};

std::vector<SavedOptimizer> saved_optimizers(const FollowContext& context) {
  std::vector<SavedOptimizer> found;
  const auto consider = [&](const std::string& path, ValueId& node) {
    const std::optional<ValueId> nested = unflatten_optimizer(context.tree(), node);
    const std::optional<Optimizer> optimizer =
        as_optimizer(context.builder.output, nested.value_or(node));
    const auto is_it = [&](const SavedOptimizer& each) { return each.optimizer.node == node; };
    if (optimizer && std::ranges::none_of(found, is_it) && !context.is_of_other_network(path)) {
      const FollowItem* item = context.item_for(path);
      found.push_back(
          {path, *optimizer,
           item && !nested ? *item : FollowItem{.has_group_for_each = nested.has_value()}});
    }
    return !optimizer;
  };
  walk_entries(context, context.builder.output.root, "", consider);
  std::vector<SideFile> unread;
  const auto is_wanted = [&](const std::string& name) {
    return is_optimizer_file(name) || context.item_for(name);
  };
  for (OpenSideFile& each : open_side_files(context, is_wanted, unread))
    walk_entries(context, each.file.root, each.name, consider);
  return found;
}

SavedOptimizer choose_optimizer(const FollowContext& context) {
  std::vector<SavedOptimizer> found = saved_optimizers(context);
  const auto narrow_to = [&](const auto& is_likely) {
    if (std::ranges::any_of(found, is_likely)) std::erase_if(found, std::not_fn(is_likely));
  };
  narrow_to([&](const SavedOptimizer& each) { return context.item_for(each.path) != nullptr; });
  narrow_to(
      [&](const SavedOptimizer& each) { return may_train(each.optimizer, context.parameters); });
  if (found.empty()) {
    reject_state("the source holds no optimizer of these weights",
                 "load the model alone, and let the optimizer start afresh");
  }
  if (found.size() == 1) return std::move(found.front());
  std::vector<std::string> paths;
  paths.reserve(found.size());
  for (const SavedOptimizer& each : found) paths.push_back(each.path);
  reject_state("the source holds several optimizers: " + list_text(paths),
               "name just one of them in `source.follow`");
}

}  // namespace

void follow_live_optimizer(Compilation& compilation, OutputBuilder& builder,
                           const LoadedCheckpoint& source, const MigratedWeights& result,
                           const FollowOptions& options) {
  const FollowContext context{compilation, builder, source, result, options};
  const SavedOptimizer chosen = choose_optimizer(context);
  const FollowedOptimizer followed = while_following(chosen.path, &chosen.item, [&] {
    return follow_optimizer(context, chosen.optimizer, chosen.item, chosen.path);
  });
  Tree& tree = builder.tree();
  const std::vector<ValueId>& groups =
      *tree.elements(*tree.find(chosen.optimizer.node, "param_groups"));
  for (size_t group = 0; group < groups.size(); ++group) {
    value::Sequence names;
    for (const Tensor* parameter : followed.after[group])
      names.items.push_back(tree.add(parameter->name));
    tree.set(groups[group], "param_names", tree.add(std::move(names)));
  }
  builder.options.rewritten_files[kOptimizerFile] = {chosen.optimizer.node};
  compilation.report.entries.push_back({"entry", chosen.path, EntryRow::Change::followed});
}

}  // namespace regraft
