#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "engine/checkpoint/objects.h"
#include "engine/conventions/megatron.h"
#include "engine/conventions/peft.h"
#include "engine/conventions/transformers.h"
#include "engine/conventions/weight_files.h"
#include "engine/core/errors.h"
#include "rules/follow/entry_search.h"
#include "rules/follow/loaded_view.h"

namespace regraft {
namespace {

using ChangeKind = WeightChanges::Kind;

class Dependents {
 public:
  explicit Dependents(const FollowContext& context)
      : context_(context), builder_(context.builder), changes_(context.changes) {}

  void run() {
    std::vector<SideFile> unread;
    const auto is_written = [&](const std::string& name) {
      const SideFile* carried = builder_.output.side_file(name);
      if (carried && carried->path == context_.source.file(name)->path) return true;
      return builder_.options.format.is_folder && context_.item_for(name);
    };
    std::vector<OpenSideFile> files = open_side_files(context_, is_written, unread);
    find_other_networks(builder_.output.root, "");
    for (OpenSideFile& each : files) find_other_networks(each.file.root, each.name);
    if (builder_.options.format.holds_entries) examine_all(builder_.output.root, "");
    for (OpenSideFile& each : files) examine_all(each.file.root, each.name);
    for (const SideFile& file : unread) check_unread(file);
    check_no_parameter_is_shared();
    follow_schedulers();
    for (const OpenSideFile& each : files) {
      if (is_any_within(followed_, each.name)) builder_.rewrite_file(each.name, each.file);
    }
    if (changes_.any() && builder_.options.format.is_folder &&
        builder_.output.format_details.contains(kDcpAttributesDetail)) {
      flag(Code::maybe_stale, ".metadata",
           "it has attributes of its own, as Megatron adds for each tensor");
    }
    account_for_named();
  }

 private:
  struct GroupList {
    std::string path;
    ValueId node;
  };

  static bool is_any_within(const std::vector<std::string>& paths, const std::string& outer) {
    return std::ranges::any_of(paths,
                               [&](const std::string& path) { return is_within(path, outer); });
  }

  void examine_all(ValueId& root, const std::string& name) {
    file_ = name;
    walk_entries(context_, root, name, [&](const std::string& path, ValueId& node) {
      bool goes_inside = false;
      const bool is_done = attempt(context_.compilation.report.diagnostics, [&] {
        goes_inside =
            while_following(path, context_.item_for(path), [&] { return examine(path, node); });
      });
      if (!is_done) followed_.push_back(path);  // One error is enough.
      return goes_inside;
    });
  }

  // Returns whether what it holds is to be examined in turn.
  bool examine(const std::string& path, ValueId& node) {
    Tree& tree = context_.tree();
    if (path.empty() || is_within(*builder_.output.weights_entry, path)) return true;
    if (context_.is_of_other_network(path) || passed_over_.contains(node)) return false;
    const FollowItem* item = context_.item_for(path);
    if (const std::optional<ValueId> nested = unflatten_optimizer(tree, node)) {
      std::optional<FollowItem> each = item ? std::optional(*item) : std::nullopt;
      if (each) each = {.entry = item->entry, .has_group_for_each = true, .span = item->span};
      if (examine_optimizer(*as_optimizer(builder_.output, *nested), each ? &*each : nullptr,
                            path)) {
        node = flatten_optimizer(tree, *nested);
      }
      return false;
    }
    if (const std::optional<Optimizer> optimizer = as_optimizer(builder_.output, node)) {
      // An optimizer that two entries share moves once.
      if (optimizers_seen_.insert(node).second) examine_optimizer(*optimizer, item, path);
      if (const std::optional<ValueId> state = tree.find(node, "state"))
        passed_over_.insert(*state);
      return true;
    }
    if (const std::optional<WeightCopy> copy = as_weight_copy(context_, node)) {
      if (item) {
        node = follow_copy(context_, *copy, path);
        note_followed(path);
        if (context_.result.origins[0].is_average)
          flag(Code::maybe_stale, path, "it is the first file's, and is not averaged");
      } else if (const std::optional<Staleness> stale = copy_staleness(context_, *copy)) {
        flag(stale->code, path, stale->reason);
      }
      for (const Weight& other : copy->others) check_unknown(path, other.value, any_change_);
      return false;
    }
    const std::string_view key = std::string_view(path).substr(path.rfind('/') + 1);
    if (tree.elements(node) && is_list_by_group(key)) group_lists_.push_back({path, node});
    const auto lies_inside = [&](const FollowItem& each) { return is_within(each.entry, path); };
    const bool is_followed_object =
        contents_of(tree, node) != node &&
        (item || std::ranges::any_of(context_.options.follow, lies_inside));
    const bool is_container =
        tree.elements(node) || (tree.items(node) && !is_adapter(node)) || is_followed_object;
    if (is_container && !is_extra_state(key)) return true;
    // A module's extra state is renamed with the module.
    check_unknown(path, node, is_extra_state(key) ? value_change_ : any_change_);
    return false;
  }

  bool is_adapter(ValueId map) const {
    const Items& items = *context_.tree().items(map);
    return !items.empty() && adapted_module(context_.tree().text(items[0].first).value_or(""));
  }

  // Returns whether it was followed.
  bool examine_optimizer(const Optimizer& optimizer, const FollowItem* item,
                         const std::string& path) {
    ++optimizer_count_;
    const std::optional<SlotNames> named = match_own_names(context_, optimizer);
    const ValueId state = context_.tree().find(optimizer.node, "state").value_or(optimizer.node);
    if (!(item && item->entry == path) && !named) {
      if (trains_other_network(optimizer)) return false;
      if (!may_train(optimizer, context_.parameters)) {
        check_unknown(path, state, any_change_);
        return false;
      }
    }
    if (const std::optional<std::string> tie = tie_that_the_target_lacks())
      flag(Code::maybe_stale, path, *tie);
    if (item) {
      const auto& view = views_.emplace_back(loaded_view(context_, path, false));
      optimizers_.emplace_back(
          path, follow_optimizer(view ? view->context : context_, optimizer, *item, path));
      note_followed(path);
      return true;
    }
    const std::optional<Staleness> stale = optimizer_staleness(context_, optimizer, named);
    if (stale) flag(stale->code, path, stale->reason);
    if (!stale) check_unknown(path, state, value_change_);
    return false;
  }

  // The new model then has a parameter more, unless its description just leaves the tie out.
  std::optional<std::string> tie_that_the_target_lacks() const {
    const LoadedCheckpoint* target = context_.options.target;
    if (!target || !target->has_order) return std::nullopt;
    std::unordered_map<std::string_view, std::optional<TensorId>> wanted;
    for (const Weight& weight : target->weights.items) wanted.emplace(weight.name, weight.tensor);
    std::unordered_map<uint64_t, std::string_view> first_names;
    for (const Tensor& tensor : context_.result.tensors) {
      if (!may_be_parameter(tensor)) continue;
      const std::string_view first =
          first_names.try_emplace(tensor.tie(), tensor.name).first->second;
      if (wanted[first] == wanted[tensor.name]) continue;
      return fmt::format(
          "it holds {} and {} as one parameter, and the target does not tie them; `copy` parts "
          "them",
          first, tensor.name);
    }
    return std::nullopt;
  }

  // One warning stands for all that lies in a top-level entry.
  void check_unknown(const std::string& path, ValueId node, const StaleEvidence& evidence) {
    const auto is_too_wide = [&](const std::string& outer) {
      const auto holds = [&](const std::string& inner) {
        return inner != outer && is_within(inner, outer);
      };
      return is_within(*builder_.output.weights_entry, outer) || context_.item_for(outer) ||
             std::ranges::any_of(context_.options.carry, holds) || holds(file_);
    };
    size_t end = path.find('/');
    while (end != std::string::npos && is_too_wide(path.substr(0, end)))
      end = path.find('/', end + 1);
    const std::string entry = path.substr(0, end);
    if (std::ranges::count(flagged_, entry) > 0) return;
    if (const std::optional<std::string> found = evidence.in(node)) {
      flag(Code::maybe_stale, entry,
           fmt::format("{} holds {}", entry == path ? "it" : path, *found));
    }
  }

  void find_other_networks(ValueId& root, const std::string& name) {
    walk_entries(context_, root, name, [&](const std::string&, ValueId& node) {
      const std::optional<ShapeCounts> shapes = as_other_network(context_, node);
      for (const auto& [shape, count] : shapes.value_or(ShapeCounts()))
        other_shapes_[shape] += count;
      if (shapes) passed_over_.insert(node);
      return !shapes;
    });
  }

  bool trains_other_network(const Optimizer& optimizer) const {
    ShapeCounts left = other_shapes_;
    const auto is_theirs = [&](const Optimizer::Slot& slot) {
      return !slot.shape || left[*slot.shape]-- > 0;
    };
    const auto is_not_ours = [&](const Optimizer::Slot& slot) {
      return slot.shape && !context_.weights.has_shape(*slot.shape);
    };
    return std::ranges::all_of(optimizer.slots, is_theirs) &&
           std::ranges::any_of(optimizer.slots, is_not_ours);
  }

  void check_unread(const SideFile& file) {
    if (context_.item_for(file.name)) {
      note_followed(file.name, "not checked, since a description has only its name");
    } else if (is_optimizer_file(file.name) &&
               (!changes_.parameter_order.empty() || changes_.of_any == ChangeKind::layout)) {
      flag(Code::stale_entry, file.name,
           changes_.parameter_order.empty() ? "parameters change their shape or layout"
                                            : changes_.parameter_order);
    } else if (file.path && changes_.any() && !has_general_ending(file.name)) {
      flag(Code::maybe_stale, file.name, "it cannot be read, so what it holds is not known");
    }
  }

  void check_no_parameter_is_shared() {
    std::unordered_map<const Tensor*, const std::pair<std::string, FollowedOptimizer>*> holders;
    for (const auto& optimizer : optimizers_) {
      for (const Tensor* parameter : optimizer.second.after | std::views::join) {
        const auto* other = holders.try_emplace(parameter, &optimizer).first->second;
        // Two saves of one optimizer have always shared their parameters.
        if (other == &optimizer ||
            std::ranges::equal(other->second.before, optimizer.second.before))
          continue;
        context_.compilation.report.diagnostics.push_back(
            {.code = Code::ambiguous_state,
             .message = fmt::format("{} could be trained by {} or by {}", parameter->name,
                                    other->first, optimizer.first),
             .span = context_.item_for(optimizer.first)->span,
             .help = "give each optimizer its own item in `follow`, with `groups` that say what it "
                     "holds"});
        return;
      }
    }
  }

  // Under `groups: each`, the lists in which a scheduler has an item for each group move with them.
  void follow_schedulers() {
    for (const auto& [name, optimizer] : optimizers_) {
      const std::vector<size_t>& old_groups = optimizer.old_groups;
      const size_t old_count = optimizer.old_group_count;
      if (std::ranges::equal(old_groups, std::views::iota(size_t{0}, old_count))) continue;
      for (const auto& [path, node] : group_lists_) {
        std::vector<ValueId>& items = std::get<value::Sequence>(context_.tree()[node]).items;
        // mmengine's have one more item, for its base settings.
        if (items.size() != old_count && items.size() != old_count + 1) continue;
        if (optimizer_count_ > 1) {
          flag(Code::maybe_stale, path,
               "it may have an item for each group of an optimizer whose groups change");
          continue;
        }
        const std::vector<ValueId> old = std::exchange(items, {});
        for (const size_t group : old_groups) items.push_back(old[group]);
        if (old.size() > old_count) items.push_back(old.back());
        note_followed(path);
      }
    }
  }

  void account_for_named() {
    Report& report = context_.compilation.report;
    const auto is_written = [&](const std::string& name) {
      const std::optional<ValueId> node = find_entry(builder_.output, name);
      return builder_.output.side_file(name) || (node && builder_.options.format.holds_entries &&
                                                 !context_.tree().get<value::None>(*node));
    };
    for (const FollowItem& item : context_.options.follow) {
      if (is_any_within(followed_, item.entry)) continue;
      if (!is_written(item.entry)) {
        const bool is_there =
            find_entry(*context_.source.checkpoint, item.entry) || context_.source.file(item.entry);
        const bool is_named = is_within_any(item.entry, context_.options.carry) ||
                              std::ranges::count(builder_.options.dropped_files, item.entry) > 0;
        if (context_.source.file(item.entry) &&
            !context_.source.checkpoint->side_file(item.entry) &&
            (changes_.any() || !changes_.parameter_order.empty()) && !is_named) {
          context_.warn(
              Code::maybe_stale,
              item.entry +
                  " lies beside the source, and cannot follow into an output that is one file",
              item.span, "keep them in a folder of their own, and give that");
          continue;
        }
        const std::string note =
            fmt::format("{} is not followed, since {}", item.entry,
                        is_there ? "it is not written" : "the source has none");
        report.notes.push_back(note);
      } else if (context_.is_of_other_network(item.entry)) {
        add_row(item.entry, EntryRow::Change::carried, "it belongs to " + *item.of);
      } else {
        report.diagnostics.push_back(
            {.code = Code::ambiguous_state,
             .message = item.entry + " is neither an optimizer of these weights nor a copy of them",
             .span = item.span,
             .help = "take it out of `follow`, and drop it or carry it"});
      }
    }
    for (const std::string& name : context_.options.carry) {
      if (is_written(name) && !is_any_within(flagged_, name) && !is_any_within(followed_, name))
        add_row(name, EntryRow::Change::carried, "");
    }
  }

  void add_row(const std::string& path, EntryRow::Change change, std::string note) {
    context_.compilation.report.entries.push_back({"entry", path, change, std::move(note)});
  }

  void note_followed(const std::string& path, std::string note = {}) {
    followed_.push_back(path);
    add_row(path, EntryRow::Change::followed, std::move(note));
  }

  void flag(Code code, const std::string& path, const std::string& reason) {
    flagged_.push_back(path);
    if (is_within_any(path, context_.options.carry))
      return add_row(path, EntryRow::Change::carried_stale, reason);
    const bool is_certain = code == Code::stale_entry;
    context_.compilation.report.diagnostics.push_back(
        {.severity = is_certain ? Severity::error : Severity::warning,
         .code = code,
         .message = fmt::format("the entry {} {} no longer fit the weights: {}", path,
                                is_certain ? "would" : "may", reason),
         .span = changes_.span,
         .help = fmt::format(
             "{}name it in `output.drop` to leave it out, or in `output.carry` to keep it as it is",
             context_.item_for(path) ? ""
                                     : "an optimizer or a copy of the weights can move with them "
                                       "under `source.follow`; or ")});
  }

  const FollowContext& context_;
  OutputBuilder& builder_;
  const WeightChanges& changes_;
  StaleEvidence any_change_{context_, ChangeKind::renamed};
  StaleEvidence value_change_{context_, ChangeKind::values};
  std::string file_;  // The side file that is being examined, if any.
  std::vector<std::string> followed_;
  std::vector<std::string> flagged_;
  std::unordered_set<ValueId> optimizers_seen_;
  std::unordered_set<ValueId> passed_over_;
  std::vector<std::pair<std::string, FollowedOptimizer>> optimizers_;
  std::vector<std::unique_ptr<LoadedView>> views_;  // `optimizers_` points into them.
  ShapeCounts other_shapes_;
  int optimizer_count_ = 0;
  std::vector<GroupList> group_lists_;
};

}  // namespace

void follow_dependents(Compilation& compilation, OutputBuilder& builder,
                       const LoadedCheckpoint& source, const MigratedWeights& result,
                       const FollowOptions& options) {
  const bool has_only_weights =
      source.weights.node == source.checkpoint->root && builder.output.side_files.empty() &&
      builder.options.rewritten_files.empty() &&
      std::ranges::all_of(result.origins,
                          [](const SourceTensor& origin) { return origin.value != nullptr; });
  if (has_only_weights && options.follow.empty()) return;
  const FollowContext context{compilation, builder, source, result, options};
  Dependents(context).run();
}

}  // namespace regraft
