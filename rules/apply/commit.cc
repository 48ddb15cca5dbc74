#include <fmt/format.h>

#include <unordered_map>
#include <unordered_set>

#include "rules/apply/select.h"

namespace regraft {
namespace {

class Commit {
 public:
  Commit(RuleRun& run, int visibility, bool overwrite)
      : workspace_(run.selection.workspace()), visibility_(visibility), overwrite_(overwrite) {}

  void retire(WorkingSet::Iterator place) {
    workspace_.tensors.retire(place);
    retired_.push_back(place);
  }

  void drop_unselected(const Span& span) {
    WorkingSet& tensors = workspace_.tensors;
    for (auto place = tensors.begin(); place != tensors.end(); ++place) {
      if (place->visibility < visibility_ || tensors.find(place->name) != place) continue;
      workspace_.record_drop(*place, span, "only");
      retire(place);
    }
  }

  void add(Item& item) {
    if (item.tensor.is_vacant() || item.tensor.name.empty()) return;
    WorkingSet& tensors = workspace_.tensors;
    const auto other = tensors.find(item.tensor.name);
    if (other != tensors.end()) {
      const auto result = results_.find(&*other);
      if (result != results_.end() || !(overwrite_ || item.replaces)) {
        collide(item, *other, result == results_.end() ? nullptr : result->second);
        return;
      }
      workspace_.record_drop(*other, item.tensor.last_span(), "overwrite",
                             fmt::format("{} takes its name", item.found->name()));
      retire(other);
    }
    item.tensor.visibility = visibility_;
    results_.emplace(&*tensors.insert(item.place, std::move(item.tensor)), item.found);
  }

  void finish() {
    for (const WorkingSet::Iterator& place : retired_) workspace_.tensors.erase(place);
  }

 private:
  void collide(const Item& item, Tensor& other, const NameMatch* other_source) {
    other.failed = true;
    if (item.tensor.failed || !collided_.insert(item.found).second) return;
    const std::string_view old = item.found->name();
    const std::string& name = item.tensor.name;
    Diagnostic collision{.code = Code::collision, .span = item.tensor.last_span()};
    if (!collision.span.file || old == name) collision.span = other.last_span();
    collision.tensor = old.empty() ? name : std::string(old);
    if (other_source) {
      collision.message =
          other_source == item.found
              ? fmt::format("{} would give two tensors named {}", old, name)
              : fmt::format("{} and {} would both be named {}", other_source->name(), old, name);
      collision.help = "keep what tells them apart in the new name, or drop one first";
    } else {
      collision.message = fmt::format("{} would be named {}, which is taken",
                                      old.empty() ? "a new tensor" : old, name);
      collision.help = "drop the other first, or replace it with `overwrite: true`";
    }
    workspace_.diagnostics.push_back(std::move(collision));
  }

  Workspace& workspace_;
  int visibility_;
  bool overwrite_;
  std::vector<WorkingSet::Iterator> retired_;
  std::unordered_map<const Tensor*, const NameMatch*> results_;
  std::unordered_set<const NameMatch*> collided_;
};

}  // namespace

void commit(RuleRun& run, const std::vector<WorkingSet::Iterator>& selected, int visibility,
            bool overwrite) {
  Commit change(run, visibility, overwrite);
  for (const WorkingSet::Iterator& place : selected) change.retire(place);
  for (const WorkingSet::Iterator& place : run.consumed) change.retire(place);
  if (run.drops_unselected) change.drop_unselected(*run.drops_unselected);
  for (Item& item : run.finished) change.add(item);
  for (Item& item : run.items) change.add(item);
  change.finish();
}

}  // namespace regraft
