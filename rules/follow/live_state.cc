#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "rules/follow/entry_search.h"
#include "rules/follow/loaded_view.h"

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
  // An earlier step has chosen, and has given it names.
  const std::optional<std::string>& chosen = context.source.live_optimizer;
  if (const auto& files = context.builder.options.rewritten_files;
      chosen && files.contains(*chosen)) {
    const FollowItem* item = context.item_for(*chosen);
    const Optimizer optimizer =
        as_optimizer(context.builder.output, files.at(*chosen).root).value();
    const bool has_one_each =
        optimizer.keyed_by_name && optimizer.groups.size() == optimizer.slots.size();
    return {*chosen, optimizer,
            item && !has_one_each ? *item : FollowItem{.has_group_for_each = has_one_each}};
  }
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

// The report's entries are the source's, so a scheduler there keeps the old order of the groups.
void warn_of_schedulers(const FollowContext& context) {
  std::optional<std::string> found;
  walk_entries(context, context.builder.output.root, "",
               [&](const std::string& path, ValueId& node) {
                 if (!found && context.tree().elements(node) &&
                     is_list_by_group(path.substr(path.rfind('/') + 1)))
                   found = path;
                 return !found;
               });
  if (!found) return;
  context.warn(
      Code::maybe_stale, *found + " has an item for each of the optimizer's old groups", {},
      "migrate the file first, which moves a scheduler's lists, or build the scheduler anew");
}

void follow_the_optimizer(const FollowContext& context, bool is_last) {
  OutputBuilder& builder = context.builder;
  const SavedOptimizer chosen = choose_optimizer(context);
  std::unique_ptr<LoadedView> view;
  const FollowedOptimizer followed = while_following(chosen.path, &chosen.item, [&] {
    view = loaded_view(context, chosen.path, is_last);
    return follow_optimizer(view ? view->context : context, chosen.optimizer, chosen.item,
                            chosen.path);
  });
  Tree& tree = builder.tree();
  if (!std::ranges::equal(followed.old_groups,
                          std::views::iota(size_t{0}, followed.old_group_count)))
    warn_of_schedulers(context);
  const std::vector<ValueId>& groups =
      *tree.elements(*tree.find(chosen.optimizer.node, "param_groups"));
  for (size_t group = 0; group < groups.size(); ++group) {
    value::Sequence names;
    for (const Tensor* parameter : followed.after[group])
      names.items.push_back(tree.add(parameter->name));
    tree.set(groups[group], "param_names", tree.add(std::move(names)));
  }
  builder.options.rewritten_files[chosen.path] = {chosen.optimizer.node};
  builder.options.live_optimizer = chosen.path;
  context.compilation.report.entries.push_back({"entry", chosen.path, EntryRow::Change::followed});
}

// A later step may take any copy for its weights, so one that goes stale is taken away.
std::vector<std::pair<std::string, ValueId>> follow_the_copies(const FollowContext& context,
                                                               bool is_last) {
  std::vector<std::pair<std::string, ValueId>> followed;
  const auto consider = [&](const std::string& path, ValueId& node) {
    if (path.empty() || is_within(*context.builder.output.weights_entry, path)) return true;
    if (context.is_of_other_network(path) || as_optimizer(context.builder.output, node))
      return false;
    std::optional<WeightCopy> copy = as_weight_copy(context, node);
    if (!copy) return true;
    const FollowItem* item = context.item_for(path);
    if (!item && copy_staleness(context, *copy)) node = context.tree().add(value::None{});
    if (!item) return false;
    node = while_following(path, item, [&] {
      if (is_last && copy->is_positional) name_positional_copy(context, *copy);
      return follow_copy(context, *copy, path);
    });
    followed.emplace_back(path, node);
    return false;
  };
  walk_entries(context, context.builder.output.root, "", consider);
  std::vector<SideFile> unread;
  const auto is_followed = [&](const std::string& name) {
    return context.item_for(name) != nullptr;
  };
  for (OpenSideFile& each : open_side_files(context, is_followed, unread)) {
    const size_t known = followed.size();
    walk_entries(context, each.file.root, each.name, consider);
    if (followed.size() > known) context.builder.rewrite_file(each.name, each.file);
  }
  return followed;
}

}  // namespace

void follow_live_state(Compilation& compilation, OutputBuilder& builder,
                       const LoadedCheckpoint& source, const MigratedWeights& result,
                       const FollowOptions& options, bool is_last) {
  const ModelOutput& model = *compilation.job.model();
  if (is_last && !model.with_optimizer && !model.with_ema) return;
  const FollowContext context{compilation, builder, source, result, options};
  if (model.with_optimizer) follow_the_optimizer(context, is_last);
  if (is_last && !model.with_ema) return;
  const auto copies = follow_the_copies(context, is_last);
  if (!is_last) return;
  if (copies.size() != 1) {
    reject_state(
        fmt::format("`ema` needs one copy of the weights that is followed, and there are {}",
                    copies.size()),
        "name the EMA's entry in `source.follow` of every step, and no other copy");
  }
  builder.options.live_ema = copies.front().second;
  compilation.report.entries.push_back({"entry", copies.front().first, EntryRow::Change::followed});
}

}  // namespace regraft
