#pragma once

#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "rules/actions/workspace.h"
#include "rules/syntax/pattern.h"

namespace regraft {

// A name that a rule's `match` found.
class NameMatch {
 public:
  // With no pattern, the whole name is the match. It borrows the name.
  NameMatch(std::string_view name, const Pattern* pattern) : name_(name), pattern_(pattern) {}

  std::string_view name() const { return name_; }
  const Pattern* pattern() const { return pattern_; }
  // Computed on first use, since many rules never need them.
  const std::vector<Captures>& matches() const;
  std::optional<int> group_index(const std::string& group) const;

 private:
  std::string_view name_;
  const Pattern* pattern_;
  mutable std::vector<Captures> matches_;
};

// A selected tensor on its way through the rule's actions.
struct Item {
  Tensor tensor;
  const NameMatch* found = nullptr;
  WorkingSet::Iterator place;  // Where its results go.
  bool replaces = false;       // It may take the name of an unselected tensor.
};

// All that a rule selected.
class Selection {
 public:
  explicit Selection(Workspace& workspace) : workspace_(workspace) {}

  Workspace& workspace() const { return workspace_; }
  const NameMatch& add(std::string_view name, const Pattern* pattern);
  // After this, ordinal() and count() see only these items.
  void narrow_to(const std::vector<Item>& items);
  // The distinct texts of a group, in natural order.
  const std::vector<std::string_view>& distinct_captures(const std::string& group) const;

 private:
  Workspace& workspace_;
  std::deque<NameMatch> found_;
  std::vector<const NameMatch*> counted_;
  mutable std::map<std::string, std::vector<std::string_view>> texts_;
};

// What an expression sees of one selected tensor: its groups, name, shape and target.
class TensorScope : public Scope {
 public:
  TensorScope(const Scope& outer, const Selection& selection, const Item& item)
      : Scope(&outer), selection_(selection), item_(item) {}

  Operand value_of(const std::string& name) const override;
  Operand ask(const std::string& function, const std::string& argument) const override;

  // Groups are those of the first match, unless another is chosen.
  void choose_match(size_t match) { match_ = match; }
  void define(const std::string& name, Operand value);
  // Whether any value read so far depended on the tensor.
  bool depends_on_tensor() const { return depends_on_tensor_; }

 private:
  std::optional<Operand> tensor_value(const std::string& name) const;

  const Selection& selection_;
  const Item& item_;
  size_t match_ = 0;
  std::vector<std::pair<std::string, Operand>> variables_;
  mutable bool depends_on_tensor_ = false;
};

}  // namespace regraft
