#pragma once

#include <string_view>
#include <vector>

#include "rules/actions/context.h"
#include "rules/apply/apply.h"

namespace regraft {

// A rule's `match`, `except` and `where`, with the recipe's values inserted.
class Selector {
 public:
  Selector(const Rule& rule, const Scope& scope);

  bool limits_names() const { return has_condition_ || !match_.empty() || !except_.empty(); }
  // Whether the patterns let a name through.
  bool admits(std::string_view name) const;

  // Fills the run's items from the visible working set and, if asked, the target's other names.
  // `sees` limits those target names.
  void select(RuleRun& run, Action::Selects selects, int visibility,
              const std::function<bool(std::string_view)>& sees);
  // After select(): an error for the rule, or each pattern of it, that selected nothing.
  void report_dead(RuleRun& run, Action::Selects selects) const;

 private:
  void consider(RuleRun& run, const Tensor& tensor, std::string_view name,
                WorkingSet::Iterator place);
  void apply_condition(RuleRun& run) const;

  const Rule& rule_;
  std::vector<Pattern> match_;
  std::vector<Pattern> except_;
  bool has_condition_;
};

// Puts a rule's results in the place of the tensors that it selected, all at once.
void commit(RuleRun& run, const std::vector<WorkingSet::Iterator>& selected, int visibility,
            bool overwrite);

// Checks the working set against the target, under the recipe's `missing` and `unexpected`, and
// moves it into the result in the output's order.
void match_target(Workspace& workspace, const Args& policies, const std::vector<Input>& inputs,
                  MigratedWeights& result);

}  // namespace regraft
