#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "rules/actions/action.h"
#include "rules/actions/selection.h"
#include "rules/syntax/reject.h"

namespace regraft {

// The state of a running rule. The working set does not change until all its actions have run.
struct RuleRun {
  Selection selection;
  const Scope& scope;
  bool optional = false;
  std::vector<Item> items{};     // What the next action gets.
  std::vector<Item> finished{};  // What later actions skip, such as the original of a copy.
  const Span* drops_unselected = nullptr;
  int64_t unselected_count = 0;
  bool is_for_everything = false;                // Nothing but `except` limits it.
  std::vector<WorkingSet::Iterator> consumed{};  // Unselected tensors that went into its results.
};

// The state of a running action, which takes the rule's items and emits their results.
class ActionContext {
 public:
  ActionContext(RuleRun& rule, const ActionCall& call, const Span& span);
  void run();

  Workspace& workspace() const { return rule_.selection.workspace(); }
  Graph& graph() const { return workspace().arena.graph; }
  const Arguments& arguments() const { return call_.arguments; }
  const Span& span() const { return span_; }
  const std::vector<Item>& items() const { return items_; }
  // The arguments, for when no tensor is selected.
  Args rule_args() const { return {call_.arguments, rule_.scope}; }
  bool is_optional() const { return rule_.optional; }
  bool is_for_everything() const { return rule_.is_for_everything; }

  // Runs `body` with the arguments as this item sees them. If it rejects the item, that is
  // reported and this returns false.
  bool try_item(const Item& item, const std::function<void(const Args&)>& body);
  // The same, but a rejected item is passed on, marked as failed.
  void with_item(const Item& item, const std::function<void(const Args&)>& body);
  // The next four may be called only inside `body`.
  TensorScope& scope() const { return *scope_; }
  // The item's name with each match replaced by a template of the argument `key`.
  std::string name(const Item& item, std::string_view key, size_t which = 0);
  // The same. Among several names, a template that holds a list gives a name for each item.
  std::vector<std::string> names(const Item& item, std::string_view key, size_t which);
  // The target's tensor of the item's name. Rejects the item if there is none.
  Expr target_of(const Item& item) const;

  // Ends the run if this many more results would pass the limit.
  void check_tensor_limit(int64_t count) const;
  void emit(const Item& item, Expr value, std::string note = {});
  void emit(Item result, std::string note = {});
  // Under a name that the action chooses. The rule's later actions see that name.
  void emit_as(Item result, std::string name, std::string note);
  void consume(const std::string& name) {
    rule_.consumed.push_back(workspace().tensors.find(name));
  }
  void pass(Item item) { rule_.items.push_back(std::move(item)); }
  void drop(const Item& item, std::string note = {});
  void drop_unselected() { rule_.drops_unselected = &span_; }
  // The diagnostic names the tensor as it was called when the rule selected it.
  void report(const Item& item, Diagnostic diagnostic);
  // For a rule that selects tensors, but none of the kind that the action is for.
  void report_dead(std::string_view kind) const;

 private:
  void finish(Item item) { rule_.finished.push_back(std::move(item)); }
  void check_result_counts() const;
  void pass_as_failed(const Item& item);
  void check_matches(const Item& item);

  RuleRun& rule_;
  const ActionCall& call_;
  const Span& span_;
  std::vector<Item> items_;
  TensorScope* scope_ = nullptr;
  const NameMatch* last_checked_ = nullptr;
  std::unordered_set<std::string> recipe_errors_;
  bool had_effect_ = false;
};

// Rejects an axis that the shape lacks.
int axis_of(const Args& args, std::string_view key, size_t rank);
int checked_axis(int64_t axis, size_t rank);
// Rejects a shape past the limits.
Shape checked_shape(Shape shape);

}  // namespace regraft
