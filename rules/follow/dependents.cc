#include "rules/follow/dependents.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "rules/follow/follow_optimizer.h"
#include "rules/follow/weight_copy.h"
#include "rules/output/entries.h"

namespace regraft {
namespace {

class Dependents {
 public:
  Dependents(Compilation& compilation, Draft& draft, const Loaded& source, const Result& result,
             const Transform& transform, const std::vector<Followed>& follow,
             const std::vector<std::string>& carry)
      : compilation_(compilation),
        report_(compilation.report),
        draft_(draft),
        source_(source),
        result_(result),
        transform_(transform),
        follow_(follow),
        carry_(carry),
        parameters_(result),
        upheaval_(result, parameters_) {}

  void settle_entries() {
    const std::optional<ValueId> weights =
        find_entry(draft_.output, draft_.output.weights_entry.value());
    std::vector<std::pair<std::string, ValueId>> replacements;
    walk_entries(draft_.tree(), draft_.output.root, "", [&](const std::string& path, ValueId node) {
      if (node == weights) return false;
      if (const std::optional<Optimizer> optimizer = as_optimizer(draft_.output, node)) {
        if (settled_.insert(node).second) settle_optimizer(*optimizer, path);
        return false;
      }
      const std::optional<WeightCopy> copy = as_weight_copy(draft_, node, result_, parameters_);
      if (copy && followed_as(path)) {
        replacements.emplace_back(
            path, follow_copy(draft_, *copy, path, result_, transform_, report_.diagnostics));
        note_followed(path);
      } else if (copy) {
        check_copy(*copy, path);
      }
      return !copy;
    });
    for (const auto& [path, node] : replacements) set_entry(draft_.output, path, node);
  }

  void settle_optimizer_file() {
    const SideFile* file = source_.checkpoint->side_file(kOptimizerFile);
    std::map<std::string, ValueId>& companions = draft_.packaging.companions;
    const SideFile* carried = draft_.output.side_file(kOptimizerFile);
    const bool is_followed = followed_as(kOptimizerFile) != nullptr;
    const bool is_in_doubt =
        is_followed || !upheaval_.parameter_places.empty() || upheaval_.parameter_names;
    std::optional<ValueId> root;
    if (companions.contains(kOptimizerFile)) {
      root = companions[kOptimizerFile];
    } else if (!file || !is_in_doubt ||
               !(is_followed || (carried && carried->path == file->path))) {
      return;
    } else if (!file->path.empty()) {
      root = draft_.graft(compilation_.shelf.open(file->path), kOptimizerFile);
    }
    const std::optional<Optimizer> optimizer =
        root ? as_optimizer(draft_.output, *root) : std::nullopt;
    if (optimizer) settle_optimizer(*optimizer, kOptimizerFile);
    if (optimizer && is_followed) {
      companions[kOptimizerFile] = optimizer->node;
      std::erase_if(draft_.output.side_files,
                    [](const SideFile& each) { return each.name == kOptimizerFile; });
    }
    if (root) return;
    // A description names the file, but tells nothing of what is in it.
    if (is_followed) {
      note_followed(kOptimizerFile, "not checked, since a description has only its name");
    } else if (!upheaval_.parameter_places.empty()) {
      report_stale(kOptimizerFile, upheaval_.parameter_places);
    }
  }

  // An absent entry is fine, since not every checkpoint has its optimizer.
  void check_all_followed() {
    for (const Followed& item : follow_) {
      const auto is_its = [&](const std::string& path) { return is_within(path, item.entry); };
      if (std::ranges::any_of(done_, is_its) || !find_entry(draft_.output, item.entry)) continue;
      if (draft_.tree().get<value::None>(find_entry(draft_.output, item.entry).value())) continue;
      report_.diagnostics.push_back(
          {.code = Code::ambiguous_state,
           .message = item.entry + " is neither an optimizer of these weights nor a copy of them",
           .span = item.grouping.span,
           .help = "take it out of `follow`; other entries are carried as they are"});
    }
  }

 private:
  const Followed* followed_as(const std::string& path) const {
    const Followed* best = nullptr;
    for (const Followed& item : follow_) {
      if (is_within(path, item.entry) && (!best || item.entry.size() > best->entry.size()))
        best = &item;
    }
    return best;
  }

  void note_followed(const std::string& path, std::string note = {}) {
    done_.push_back(path);
    report_.entries.push_back({"entry", path, EntryRow::Change::followed, std::move(note)});
  }

  void settle_optimizer(const Optimizer& optimizer, const std::string& path) {
    const Followed* item = followed_as(path);
    if (!(item && item->entry == path) && !may_train(optimizer, parameters_)) return;
    if (item) {
      follow_optimizer(draft_, optimizer, path, item->grouping, result_, source_.has_order,
                       report_.diagnostics);
      note_followed(path);
    } else if (!upheaval_.parameter_places.empty()) {
      report_stale(path, upheaval_.parameter_places);
    } else if (optimizer.has_names && upheaval_.parameter_names) {
      report_stale(path, "it names its parameters, and they are renamed");
    }
  }

  void check_copy(const WeightCopy& copy, const std::string& path) {
    if (copy.is_positional ? upheaval_.parameter_places.empty()
                           : !upheaval_.names && !upheaval_.layout)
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
         .span = upheaval_.span,
         .help = "name it in `source.follow` to move it with them, in `output.drop` to leave it "
                 "out, or in `output.carry` to keep it as it is"});
  }

  Compilation& compilation_;
  Report& report_;
  Draft& draft_;
  const Loaded& source_;
  const Result& result_;
  const Transform& transform_;
  const std::vector<Followed>& follow_;
  const std::vector<std::string>& carry_;
  Parameters parameters_;
  Upheaval upheaval_;
  std::vector<std::string> done_;
  std::unordered_set<ValueId> settled_;  // An optimizer that two entries share moves once.
};

}  // namespace

void settle_dependents(Compilation& compilation, Draft& draft, const Loaded& source,
                       const Result& result, const Transform& transform,
                       const std::vector<Followed>& follow, const std::vector<std::string>& carry) {
  const OutputFormat& format = draft.packaging.format;
  const bool has_entries = format.holds_entries && draft.output.weights_entry != "/";
  const bool has_file =
      (format.is_folder || draft.output.side_file(kOptimizerFile)) &&
      (source.checkpoint->side_file(kOptimizerFile) || !source.companions.empty());
  if (!has_entries && !has_file) return;
  Dependents dependents(compilation, draft, source, result, transform, follow, carry);
  if (has_file) dependents.settle_optimizer_file();
  if (!has_entries) return;
  dependents.settle_entries();
  dependents.check_all_followed();
}

}  // namespace regraft
