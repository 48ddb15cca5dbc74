
#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "engine/conventions/transformers.h"
#include "rules/follow/optimizer.h"
#include "rules/follow/weight_copy.h"

namespace regraft {
namespace {

class Dependents {
 public:
  Dependents(Compilation& compilation, OutputBuilder& builder, const LoadedCheckpoint& source,
             const MigratedWeights& result, const FollowOptions& options)
      : compilation_(compilation),
        report_(compilation.report),
        builder_(builder),
        source_(source),
        result_(result),
        transform_(options.transform),
        follow_(options.follow),
        carry_(options.carry),
        parameters_(result),
        changes_(result, parameters_) {}

  void follow_entries() {
    const std::optional<ValueId> weights =
        find_entry(builder_.output, builder_.output.weights_entry.value());
    std::vector<std::pair<std::string, ValueId>> replacements;
    walk_entries(
        builder_.tree(), builder_.output.root, "", [&](const std::string& path, ValueId node) {
          if (node == weights) return false;
          if (const std::optional<Optimizer> optimizer = as_optimizer(builder_.output, node)) {
            if (visited_.insert(node).second) follow_or_check_optimizer(*optimizer, path);
            return false;
          }
          const std::optional<WeightCopy> copy =
              as_weight_copy(builder_, node, result_, parameters_);
          if (copy && followed_as(path)) {
            replacements.emplace_back(
                path, follow_copy(builder_, *copy, path, result_, transform_, report_.diagnostics));
            note_followed(path);
          } else if (copy) {
            check_copy(*copy, path);
          }
          return !copy;
        });
    for (const auto& [path, node] : replacements) set_entry(builder_.output, path, node);
  }

  void follow_optimizer_file() {
    const SideFile* file = source_.checkpoint->side_file(kOptimizerFile);
    std::map<std::string, ValueId>& torch_files = builder_.options.torch_files;
    const SideFile* carried = builder_.output.side_file(kOptimizerFile);
    const bool is_followed = followed_as(kOptimizerFile) != nullptr;
    const bool is_in_doubt =
        is_followed || !changes_.parameter_places.empty() || changes_.parameter_names;
    std::optional<ValueId> root;
    if (torch_files.contains(kOptimizerFile)) {
      root = torch_files[kOptimizerFile];
    } else if (!file || !is_in_doubt ||
               !(is_followed || (carried && carried->path == file->path))) {
      return;
    } else if (file->path) {
      root = builder_.graft(compilation_.loader.open(*file->path), kOptimizerFile);
    }
    const std::optional<Optimizer> optimizer =
        root ? as_optimizer(builder_.output, *root) : std::nullopt;
    if (optimizer) follow_or_check_optimizer(*optimizer, kOptimizerFile);
    if (optimizer && is_followed) {
      torch_files[kOptimizerFile] = optimizer->node;
      std::erase_if(builder_.output.side_files,
                    [](const SideFile& each) { return each.name == kOptimizerFile; });
    }
    if (root) return;
    // A description names the file, but tells nothing of what is in it.
    if (is_followed) {
      note_followed(kOptimizerFile, "not checked, since a description has only its name");
    } else if (!changes_.parameter_places.empty()) {
      report_stale(kOptimizerFile, changes_.parameter_places);
    }
  }

  // An absent entry is fine, since not every checkpoint has its optimizer.
  void check_all_followed() {
    for (const FollowItem& item : follow_) {
      const auto is_its = [&](const std::string& path) { return is_within(path, item.entry); };
      if (std::ranges::any_of(done_, is_its) || !find_entry(builder_.output, item.entry)) continue;
      if (builder_.tree().get<value::None>(find_entry(builder_.output, item.entry).value()))
        continue;
      report_.diagnostics.push_back(
          {.code = Code::ambiguous_state,
           .message = item.entry + " is neither an optimizer of these weights nor a copy of them",
           .span = item.grouping.span,
           .help = "take it out of `follow`; other entries are carried as they are"});
    }
  }

 private:
  const FollowItem* followed_as(const std::string& path) const {
    const FollowItem* best = nullptr;
    for (const FollowItem& item : follow_) {
      if (is_within(path, item.entry) && (!best || item.entry.size() > best->entry.size()))
        best = &item;
    }
    return best;
  }

  void note_followed(const std::string& path, std::string note = {}) {
    done_.push_back(path);
    report_.entries.push_back({"entry", path, EntryRow::Change::followed, std::move(note)});
  }

  void follow_or_check_optimizer(const Optimizer& optimizer, const std::string& path) {
    const FollowItem* item = followed_as(path);
    if (!(item && item->entry == path) && !may_train(optimizer, parameters_)) return;
    if (item) {
      follow_optimizer(builder_, optimizer, path, item->grouping, result_, source_.has_order,
                       report_.diagnostics);
      note_followed(path);
    } else if (!changes_.parameter_places.empty()) {
      report_stale(path, changes_.parameter_places);
    } else if (optimizer.has_names && changes_.parameter_names) {
      report_stale(path, "it names its parameters, and they are renamed");
    }
  }

  void check_copy(const WeightCopy& copy, const std::string& path) {
    if (copy.is_positional ? changes_.parameter_places.empty()
                           : !changes_.names && !changes_.layout)
      return;
    report_stale(path, "it is a copy of the weights, with their old names and layout");
  }

  void report_stale(const std::string& path, const std::string& reason) {
    if (is_within_any(path, carry_)) {
      report_.entries.push_back({"entry", path, EntryRow::Change::carried_stale, reason});
      return;
    }
    report_.diagnostics.push_back(
        {.code = Code::stale_entry,
         .message = fmt::format("the entry {} would no longer fit the weights: {}", path, reason),
         .span = changes_.span,
         .help = "name it in `source.follow` to move it with them, in `output.drop` to leave it "
                 "out, or in `output.carry` to keep it as it is"});
  }

  Compilation& compilation_;
  Report& report_;
  OutputBuilder& builder_;
  const LoadedCheckpoint& source_;
  const MigratedWeights& result_;
  const Transform& transform_;
  const std::vector<FollowItem>& follow_;
  const std::vector<std::string>& carry_;
  Parameters parameters_;
  WeightChanges changes_;
  std::vector<std::string> done_;
  std::unordered_set<ValueId> visited_;  // An optimizer that two entries share moves once.
};

}  // namespace

void FollowOptions::add(const BoundRecipe& recipe) {
  for (const Arguments& item : recipe.recipe().follow) {
    const Args keys(item, recipe.params());
    follow.push_back(
        {keys.text("entry"),
         {keys.patterns("groups"), keys.text("order") == "sorted", item.span("entry")}});
  }
  std::ranges::move(recipe.output_keys().texts("carry"), std::back_inserter(carry));
}

void follow_dependents(Compilation& compilation, OutputBuilder& builder,
                       const LoadedCheckpoint& source, const MigratedWeights& result,
                       const FollowOptions& options) {
  const OutputFormat& format = builder.options.format;
  const bool has_entries = format.holds_entries && builder.output.weights_entry != "/";
  const bool has_file =
      (format.is_folder || builder.output.side_file(kOptimizerFile)) &&
      (source.checkpoint->side_file(kOptimizerFile) || !source.torch_files.empty());
  if (!has_entries && !has_file) return;
  Dependents dependents(compilation, builder, source, result, options);
  if (has_file) dependents.follow_optimizer_file();
  if (!has_entries) return;
  dependents.follow_entries();
  dependents.check_all_followed();
}

}  // namespace regraft
