#pragma once

#include <string_view>
#include <vector>

#include "rules/actions/context.h"
#include "rules/apply/apply.h"

namespace regraft {

// A rule's `match`, `except` and `where`, with the recipe's values filled in.
class Selector {
 public:
  Selector(const Rule& rule, const Scope& scope);

  bool is_narrow() const { return has_condition_ || !match_.empty(); }
  bool limits_names() const { return is_narrow() || !except_.empty(); }
  // Whether a name passes `match` and `except`.
  bool admits(std::string_view name) const;

  // Fills `run.items` with the visible tensors that the rule selects. If `selects` includes the
  // target, it also adds names that only the target has, provided that `sees` accepts them.
  void select(RuleRun& run, Action::Selects selects, int visibility,
              const std::function<bool(std::string_view)>& sees);
  // Call this after `select`. It reports the rule, or each of its patterns, if it selected nothing.
  void report_dead(RuleRun& run, Action::Selects selects) const;

 private:
  void add_if_matched(RuleRun& run, const Tensor& tensor, std::string_view name,
                      WorkingSet::Iterator place);
  void apply_condition(RuleRun& run) const;

  const Rule& rule_;
  std::vector<Pattern> match_;
  std::vector<Pattern> except_;
  bool has_condition_;
};

// Replaces the tensors that a rule selected with its results, all at once.
void commit(RuleRun& run, const std::vector<WorkingSet::Iterator>& selected, int visibility,
            bool overwrite);

// Checks the working set against the target, under the recipe's `missing` and `unexpected`, and
// moves it into the result in the output's order.
void match_target(Workspace& workspace, const Args& policies, const std::vector<Input>& inputs,
                  MigratedWeights& result);

}  // namespace regraft
