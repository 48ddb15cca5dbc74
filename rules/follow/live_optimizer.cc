
#include <algorithm>

#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "rules/follow/optimizer.h"

namespace regraft {
namespace {

struct SavedOptimizer {
  std::string path;
  Optimizer optimizer;
  const FollowItem* item = nullptr;
};

std::vector<SavedOptimizer> saved_optimizers(Compilation& compilation, OutputBuilder& builder,
                                             const LoadedCheckpoint& source) {
  std::vector<SavedOptimizer> found;
  const auto consider = [&](const std::string& path, ValueId node) {
    const auto is_it = [&](const SavedOptimizer& each) { return each.optimizer.node == node; };
    std::optional<Optimizer> optimizer = as_optimizer(builder.output, node);
    if (optimizer && std::ranges::none_of(found, is_it)) found.push_back({path, *optimizer});
    return !optimizer;
  };
  const std::optional<ValueId> weights =
      find_entry(builder.output, builder.output.weights_entry.value());
  walk_entries(builder.tree(), builder.output.root, "", [&](const std::string& path, ValueId node) {
    return node != weights && consider(path, node);
  });
  const SideFile* file = source.checkpoint->side_file(kOptimizerFile);
  if (source.torch_files.contains(kOptimizerFile)) {
    consider(kOptimizerFile, source.torch_files.at(kOptimizerFile));
  } else if (file && file->path) {
    consider(kOptimizerFile, builder.graft(compilation.loader.open(*file->path), kOptimizerFile));
  }
  return found;
}

SavedOptimizer choose_optimizer(std::vector<SavedOptimizer> found,
                                const std::vector<FollowItem>& follow,
                                const MigratedWeights& result) {
  for (SavedOptimizer& each : found) {
    for (const FollowItem& item : follow) {
      const bool is_nearer = !each.item || item.entry.size() > each.item->entry.size();
      if (is_within(each.path, item.entry) && is_nearer) each.item = &item;
    }
  }
  if (std::ranges::any_of(found, &SavedOptimizer::item)) {
    const Parameters parameters(result);
    std::erase_if(found, [&](const SavedOptimizer& each) {
      return !each.item ||
             (each.item->entry != each.path && !may_train(each.optimizer, parameters));
    });
  }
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

void name_parameters(Tree& tree, ValueId optimizer, const ParameterNames& names) {
  const std::vector<ValueId>& groups = *tree.elements(tree.find(optimizer, "param_groups").value());
  for (size_t group = 0; group < names.size(); ++group) {
    value::Sequence list;
    for (const std::string& name : names[group]) list.items.push_back(tree.add(name));
    tree.set(groups[group], "param_names", tree.add(std::move(list)));
  }
}

}  // namespace

void follow_live_optimizer(Compilation& compilation, OutputBuilder& builder,
                           const LoadedCheckpoint& source, const MigratedWeights& result,
                           const FollowOptions& options) {
  const SavedOptimizer chosen =
      choose_optimizer(saved_optimizers(compilation, builder, source), options.follow, result);
  const ParameterNames names = follow_optimizer(
      builder, chosen.optimizer, chosen.path, chosen.item ? chosen.item->grouping : Grouping(),
      result, source.has_order, compilation.report.diagnostics);
  name_parameters(builder.tree(), chosen.optimizer.node, names);
  builder.options.torch_files[kOptimizerFile] = chosen.optimizer.node;
  compilation.report.entries.push_back({"entry", chosen.path, EntryRow::Change::followed});
}

}  // namespace regraft
