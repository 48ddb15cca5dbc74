#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/yaml.h"
#include "rules/syntax/template.h"

namespace re2 {
class RE2;
}

namespace regraft {

// What one match captured: the whole of it, then each group. These borrow the name.
using Captures = std::vector<std::string_view>;

// An RE2 pattern, with the recipe's values inserted.
class Pattern {
 public:
  // Rejects the recipe if RE2 does.
  Pattern(const std::string& text, Span span);

  const Span& span() const { return span_; }
  const std::string& text() const;
  bool occurs_in(std::string_view name) const;
  // The matches that RE2::GlobalReplace would replace.
  std::vector<Captures> matches(std::string_view name) const;
  // `group` is a name such as "i", or a number such as "$1".
  std::optional<int> group_index(const std::string& group) const;
  std::vector<std::string> group_names() const;

 private:
  std::shared_ptr<const re2::RE2> regex_;
  Span span_;
};

// A pattern as written in the recipe, before values are inserted.
class PatternText {
 public:
  explicit PatternText(const Yaml& node);

  const Span& span() const { return span_; }
  const Template& source() const { return source_; }
  // Its groups, such as "$1" and "i". Empty if the whole pattern is one expression.
  const std::optional<std::vector<std::string>>& groups() const { return groups_; }
  Pattern bind(const Scope& scope) const;

 private:
  Span span_;
  Template source_;
  std::optional<std::vector<std::string>> groups_;
};

}  // namespace regraft
